# Two half-used cards, and a pod that needs a whole one. Moving either replica would let it in:
#   berth explain --from config/example/fragmented.yaml trainer
apiVersion: v1
kind: Node
metadata:
  name: gpu-1
  annotations:
    hami.io/node-nvidia-register: >-
      [{"id": "GPU-1", "count": 10, "devmem": 16000, "devcore": 100, "type": "NVIDIA-Tesla T4", "health": true}]
status:
  allocatable: {cpu: "32", memory: 128Gi, nvidia.com/gpu: "10"}
---
apiVersion: v1
kind: Pod
metadata:
  name: embed
  annotations: {hami.io/vgpu-devices-allocated: "GPU-1,NVIDIA,4000,0:;"}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: embed, uid: embed, controller: true}]
spec:
  schedulerName: berth
  nodeName: gpu-1
  containers: [{name: main, image: model, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "4000"}}}]
status: {phase: Running}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-2
  annotations:
    hami.io/node-nvidia-register: >-
      [{"id": "GPU-2", "count": 10, "devmem": 16000, "devcore": 100, "type": "NVIDIA-Tesla T4", "health": true}]
status:
  allocatable: {cpu: "32", memory: 128Gi, nvidia.com/gpu: "10"}
---
apiVersion: v1
kind: Pod
metadata:
  name: rerank
  annotations: {hami.io/vgpu-devices-allocated: "GPU-2,NVIDIA,4000,0:;"}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: rerank, uid: rerank, controller: true}]
spec:
  schedulerName: berth
  nodeName: gpu-2
  containers: [{name: main, image: model, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "4000"}}}]
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata: {name: trainer}
spec:
  schedulerName: berth
  containers: [{name: main, image: model, resources: {limits: {nvidia.com/gpu: "1"}}}]
