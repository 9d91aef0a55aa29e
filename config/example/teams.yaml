# Research has borrowed product's idle cards, and product now needs some:
#   berth simulate --config config/teams.yaml --evict config/example/teams.yaml
apiVersion: v1
kind: Node
metadata:
  name: gpu-1
  annotations:
    hami.io/node-nvidia-register: >-
      [{"id": "GPU-0", "index": 0, "count": 10, "devmem": 16000, "devcore": 100, "type": "NVIDIA-Tesla T4", "health": true},
      {"id": "GPU-1", "index": 1, "count": 10, "devmem": 16000, "devcore": 100, "type": "NVIDIA-Tesla T4", "health": true},
      {"id": "GPU-2", "index": 2, "count": 10, "devmem": 16000, "devcore": 100, "type": "NVIDIA-Tesla T4", "health": true},
      {"id": "GPU-3", "index": 3, "count": 10, "devmem": 16000, "devcore": 100, "type": "NVIDIA-Tesla T4", "health": true}]
status:
  allocatable: {cpu: "64", memory: 256Gi, nvidia.com/gpu: "40"}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: lab
  name: sweep-0
  annotations: {hami.io/vgpu-devices-allocated: "GPU-0,NVIDIA,16000,0:;"}
  ownerReferences: [{apiVersion: batch/v1, kind: Job, name: sweep, uid: sweep, controller: true}]
spec:
  schedulerName: berth
  nodeName: gpu-1
  containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: "1"}}}]
status: {phase: Running, startTime: "2026-01-05T01:00:00Z"}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: lab
  name: sweep-1
  annotations: {hami.io/vgpu-devices-allocated: "GPU-1,NVIDIA,16000,0:;"}
  ownerReferences: [{apiVersion: batch/v1, kind: Job, name: sweep, uid: sweep, controller: true}]
spec:
  schedulerName: berth
  nodeName: gpu-1
  containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: "1"}}}]
status: {phase: Running, startTime: "2026-01-05T02:00:00Z"}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: lab
  name: sweep-2
  annotations: {hami.io/vgpu-devices-allocated: "GPU-2,NVIDIA,16000,0:;"}
  ownerReferences: [{apiVersion: batch/v1, kind: Job, name: sweep, uid: sweep, controller: true}]
spec:
  schedulerName: berth
  nodeName: gpu-1
  containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: "1"}}}]
status: {phase: Running, startTime: "2026-01-05T03:00:00Z"}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: lab
  name: sweep-3
  annotations: {hami.io/vgpu-devices-allocated: "GPU-3,NVIDIA,16000,0:;"}
  ownerReferences: [{apiVersion: batch/v1, kind: Job, name: sweep, uid: sweep, controller: true}]
spec:
  schedulerName: berth
  nodeName: gpu-1
  containers: [{name: main, image: trainer, resources: {limits: {nvidia.com/gpu: "1"}}}]
status: {phase: Running, startTime: "2026-01-05T04:00:00Z"}
---
apiVersion: v1
kind: Pod
metadata: {namespace: serving, name: chat}
spec:
  schedulerName: berth
  containers: [{name: main, image: model, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "8000"}}}]
