- kind: ConfigMap
  metadata: {namespace: kube-system, name: hami-scheduler-device}
  data:
    device-config.yaml: |
      vnpus:
      - commonWord: Ascend310P
        resourceName: huawei.com/Ascend310P
        resourceMemoryName: huawei.com/Ascend310P-memory
        memoryAllocatable: 21527
        memoryCapacity: 24576
        memoryFactor: 1
        aiCore: 8
        templates: [{name: vir02, memory: 6144, aiCore: 2}]
- kind: Node
  metadata:
    name: npu
    annotations:
      hami.io/node-register-Ascend310P: >-
        [{"id":"u","index":1,"count":7,"devmem":21527,"devcore":8,"type":"Ascend310P","health":true,"custominfo":{"NetworkID":0}}]
      hami.io/mutex.lock: 2029-12-31T23:59:59Z,default,slice
  status: {allocatable: {pods: "110", huawei.com/Ascend310P: "7"}}
- kind: Pod
  metadata: {name: slice, annotations: {hami.io/use-Ascend310P-uuid: "u,v"}}
  spec: {containers: [{name: a, resources: {limits: {huawei.com/Ascend310P: "1", huawei.com/Ascend310P-memory: "6144"}}}]}
---
# Soft mode.
- kind: Node
  metadata:
    name: npu
    annotations:
      hami.io/node-register-Ascend310P: '[{"id":"u","count":7,"devmem":21527,"devcore":100,"type":"Ascend310P","health":true}]'
      hami-vnpu-core: "true"
  status: {allocatable: {pods: "110", huawei.com/Ascend310P: "7"}}
- kind: Pod
  metadata: {name: slice, annotations: {huawei.com/vnpu-mode: hami-core}}
  spec: {containers: [{name: a, resources: {limits: {huawei.com/Ascend310P: "1", huawei.com/Ascend310P-memory: "3000"}}}]}
