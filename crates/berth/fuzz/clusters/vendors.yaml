# Cambricon
- kind: Node
  metadata:
    name: node
    annotations:
      cambricon.com/dsmlu.lock: '2029-12-31T23:59:59Z'
      berth.scheduler/lock-holder: '2029-12-31T23:59:59Z,default,pod'
  status:
    capacity: &room {pods: "110", cambricon.com/mlu.smlu.vcore: "200", cambricon.com/mlu.smlu.vmemory: "192"}
    allocatable: *room
- kind: Pod
  metadata: {name: pod, annotations: {cambricon.com/nouse-gpuuuid: "c"}}
  spec: {containers: [{name: a, resources: {limits: {cambricon.com/vmlu: "1", cambricon.com/mlu.smlu.vcore: "10", cambricon.com/mlu.smlu.vmemory: "20"}}}]}
---
# Hygon
- kind: Node
  metadata:
    name: node
    annotations:
      hami.io/node-dcu-register: 'a,4,32768,100,DCU,0,true:b,4,32768,100,DCU,0,true:'
  status:
    capacity: &room {pods: "110", hygon.com/dcunum: "8"}
    allocatable: *room
- kind: Pod
  metadata: {name: pod, annotations: {hygon.com/use-dcutype: "DCU"}}
  spec: {containers: [{name: a, resources: {limits: {hygon.com/dcunum: "1", hygon.com/dcumem: "2000", hygon.com/dcucores: "15"}}}]}
---
# Iluvatar
- kind: Node
  metadata:
    name: node
    annotations:
      hami.io/node-BI-V150-register: 'a,10,32768,100,BI-V150,0,true:b,10,32768,100,BI-V150,0,true:'
  status:
    capacity: &room {pods: "110", iluvatar.ai/BI-V150-vgpu: "20"}
    allocatable: *room
- kind: Pod
  metadata: {name: pod}
  spec: {containers: [{name: a, resources: {limits: {iluvatar.ai/BI-V150-vgpu: "1", iluvatar.ai/BI-V150.vMem: "50", iluvatar.ai/BI-V150.vCore: "10"}}}]}
---
# Moore Threads
- kind: Node
  metadata: {name: node}
  status:
    capacity: &room {pods: "110", mthreads.com/vgpu: "200", mthreads.com/sgpu-core: "32", mthreads.com/sgpu-memory: "192"}
    allocatable: *room
- kind: Pod
  metadata: {name: pod}
  spec: {containers: [{name: a, resources: {limits: {mthreads.com/vgpu: "1", mthreads.com/sgpu-memory: "32", mthreads.com/sgpu-core: "2"}}}]}
---
# MetaX
- kind: Node
  metadata:
    name: node
    annotations:
      metax-tech.com/node-gpu-devices: '[{"uuid":"x","totalDevCount":16,"totalCompute":100,"totalVRam":32768,"healthy":true,"linkZone":1}]'
  status:
    capacity: &room {pods: "110", metax-tech.com/sgpu: "16"}
    allocatable: *room
- kind: Pod
  metadata: {name: pod, annotations: {metax-tech.com/sgpu-qos-policy: "fixed-share", metax-tech.com/sgpu-app-class: "offline"}}
  spec: {containers: [{name: a, resources: {limits: {metax-tech.com/sgpu: "1", metax-tech.com/vmemory: "1536Mi", metax-tech.com/vcore: "30"}}}]}
---
# Enflame
- kind: Node
  metadata:
    name: node
    annotations:
      enflame.com/gcu-drs-capacity: '{"devices":[{"index":"0","minor":"2","capacity":6}],"profiles":{"1g.6gb":"0","3g.20gb":"1"}}'
  status:
    capacity: &room {pods: "110", enflame.com/drs-gcu: "6"}
    allocatable: *room
- kind: Pod
  metadata: {name: pod}
  spec: {containers: [{name: a, resources: {limits: {enflame.com/gcu-memory: "6", enflame.com/gcu-core: "10"}}}]}
---
# Kunlunxin's whole cards
- kind: Node
  metadata: {name: node}
  status:
    capacity: &room {pods: "110", kunlunxin.com/xpu: "8"}
    allocatable: *room
- kind: Pod
  metadata: {name: pod}
  spec: {containers: [{name: a, resources: {limits: {kunlunxin.com/xpu: "2"}}}]}
---
# Kunlunxin's shares
- kind: Node
  metadata:
    name: node
    annotations:
      hami.io/node-register-xpu: '[{"id":"a","index":0,"count":4,"devmem":98304,"devcore":100,"type":"XPU","health":true},{"id":"b","index":1,"count":4,"devmem":98304,"devcore":100,"type":"XPU","health":true}]'
  status:
    capacity: &room {pods: "110", kunlunxin.com/vxpu: "8"}
    allocatable: *room
- kind: Pod
  metadata: {name: pod}
  spec: {containers: [{name: a, resources: {limits: {kunlunxin.com/vxpu: "1", kunlunxin.com/vxpu-memory: "24576"}}}]}
---
# AWS Neuron
- kind: Node
  metadata: {name: node, labels: {node.kubernetes.io/instance-type: inf2.24xlarge}}
  status:
    capacity: &room {pods: "110", aws.amazon.com/neuron: "2", aws.amazon.com/neuroncore: "4"}
    allocatable: *room
- kind: Pod
  metadata: {name: pod}
  spec: {containers: [{name: a, resources: {limits: {aws.amazon.com/neuroncore: "1"}}}]}
---
# AMD
- kind: Node
  metadata:
    name: node
    annotations:
      hami.io/node-amd-register: '[{"id":"a","index":0,"count":10,"devmem":196608,"devcore":304,"type":"MI300X","health":true},{"id":"b","index":1,"count":10,"devmem":196608,"devcore":304,"type":"MI300X","health":true}]'
  status:
    capacity: &room {pods: "110", amd.com/gpu: "20"}
    allocatable: *room
- kind: Pod
  metadata: {name: pod}
  spec: {containers: [{name: a, resources: {limits: {amd.com/gpu: "1", amd.com/gpumem: "1000", amd.com/gpucores: "25"}}}]}
---
# Biren
- kind: Node
  metadata:
    name: node
    annotations:
      hami.io/node-biren-register: '[{"id":"a","index":0,"count":1,"devmem":0,"devcore":0,"type":"Biren","health":true},{"id":"b","index":1,"count":1,"devmem":0,"devcore":0,"type":"Biren","health":true}]'
  status:
    capacity: &room {pods: "110", birentech.com/gpu: "2"}
    allocatable: *room
- kind: Pod
  metadata: {name: pod}
  spec: {containers: [{name: a, resources: {limits: {birentech.com/gpu: "1"}}}]}
---
# Vastai
- kind: Node
  metadata:
    name: node
    annotations:
      hami.io/node-va-register: '[{"id":"a","index":0,"count":1,"devmem":0,"devcore":0,"type":"Vastai","health":true},{"id":"b","index":1,"count":1,"devmem":0,"devcore":0,"type":"Vastai","health":true}]'
  status:
    capacity: &room {pods: "110", vastaitech.com/va: "2"}
    allocatable: *room
- kind: Pod
  metadata: {name: pod}
  spec: {containers: [{name: a, resources: {limits: {vastaitech.com/va: "1"}}}]}
