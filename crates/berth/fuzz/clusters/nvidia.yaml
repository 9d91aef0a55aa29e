# Registered as rows, with a lock and links between the cards.
- kind: Node
  metadata:
    name: gpu
    annotations:
      hami.io/node-nvidia-register: "a,10,16000,100,NVIDIA-T4,0,true,0,hami-core:b,10,16000,100,NVIDIA-T4,0,true:"
      hami.io/node-nvidia-score: '[{"uuid":"a","score":{"b":100}}]'
      hami.io/device-cordon: c
      hami.io/mutex.lock: 2029-12-31T23:59:59Z,default,slices
      berth.scheduler/card-load: a=0.92,b=0.00,2029-12-31T23:59:13Z
  status: {allocatable: {cpu: "8", pods: "110", nvidia.com/gpu: "20"}}
- kind: Pod
  metadata:
    name: slices
    annotations:
      hami.io/device-scoring-weights: slot=1,core=1,memory=3
      hami.io/gpu-scheduler-policy: topology-aware
      hami.io/node-scheduler-policy: spread
      nvidia.com/use-gputype: T4,A10
      nvidia.com/nouse-gpuuuid: c,d
      nvidia.com/numa-bind: "true"
      nvidia.com/vgpu-mode: hami-core
      berth.scheduler/fenced-lock: 2030-01-01T00:00:00Z,default,slices
  spec:
    containers:
      - {name: a, resources: {limits: {nvidia.com/gpu: "2", nvidia.com/gpumem: "4e3", nvidia.com/gpucores: "30"}}}
      - {name: b, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem-percentage: "10"}}}
---
# Registered as JSON, with a device configuration and a quota.
- kind: ConfigMap
  metadata: {namespace: kube-system, name: hami-scheduler-device}
  data:
    device-config.yaml: "nvidia: &n {defaultMemory: 100, defaultCores: 5, memoryFactor: 2}\nother: {<<: *n}"
- kind: ResourceQuota
  metadata: {namespace: default, name: cards}
  spec: {hard: {limits.nvidia.com/gpumem: "9000", limits.nvidia.com/gpucores: "100"}}
- kind: Node
  metadata:
    name: gpu
    annotations:
      hami.io/node-nvidia-register: '[{"id":"a","count":10,"devmem":16000,"devcore":100,"type":"T4","numa":1,"health":true}]'
      berth.scheduler/interrupted-handover: 2029-12-31T23:59:00Z,default,gone
  status: {allocatable: {pods: "110", nvidia.com/gpu: "10"}}
- kind: Pod
  metadata: {name: slice}
  spec: {containers: [{name: a, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "2000"}}}]}
---
# MIG with placements.
- kind: Node
  metadata:
    name: gpu
    annotations:
      hami.io/node-nvidia-register: >-
        [{"id":"m","count":7,"devmem":40960,"devcore":100,"type":"A100","mode":"mig","health":true,"migProfiles":
        [{"name":"1g.5gb","memoryMB":4864,"core":15,"placements":[{"start":0,"size":1},{"start":1,"size":1}]}]}]
  status: {allocatable: {pods: "110", nvidia.com/gpu: "10"}}
- kind: Pod
  metadata: {name: instance}
  spec: {containers: [{name: a, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "2000"}}}]}
---
# MIG with geometries.
- kind: ConfigMap
  metadata: {namespace: kube-system, name: hami-scheduler-device}
  data:
    device-config.yaml: >-
      nvidia: {knownMigGeometries: [{models: [A100], allowedGeometries: [[{name: 1g.5gb, memory: 5120, core: 14, count: 7}]]}]}
- kind: Node
  metadata:
    name: gpu
    annotations:
      hami.io/node-nvidia-register: '[{"id":"g","count":7,"devmem":40960,"devcore":100,"type":"A100","mode":"mig","health":true}]'
  status: {allocatable: {pods: "110", nvidia.com/gpu: "10"}}
- kind: Pod
  metadata: {name: instance}
  spec: {containers: [{name: a, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "2000"}}}]}
