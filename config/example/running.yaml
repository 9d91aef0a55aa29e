# A cluster in which every pod runs. docs/planning.md asks questions of it:
#   berth simulate config/example/running.yaml --drain gpu-2
apiVersion: v1
kind: Node
metadata:
  name: gpu-1
  annotations:
    hami.io/node-nvidia-register: >-
      [{"id": "GPU-1-0", "index": 0, "count": 10, "devmem": 16000, "devcore": 100, "type": "NVIDIA-Tesla T4", "health": true},
      {"id": "GPU-1-1", "index": 1, "count": 10, "devmem": 16000, "devcore": 100, "type": "NVIDIA-Tesla T4", "health": true}]
status:
  allocatable: {cpu: "32", memory: 128Gi, nvidia.com/gpu: "20"}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-2
  annotations:
    hami.io/node-nvidia-register: >-
      [{"id": "GPU-2-0", "index": 0, "count": 10, "devmem": 16000, "devcore": 100, "type": "NVIDIA-Tesla T4", "health": true},
      {"id": "GPU-2-1", "index": 1, "count": 10, "devmem": 16000, "devcore": 100, "type": "NVIDIA-Tesla T4", "health": true}]
status:
  allocatable: {cpu: "32", memory: 128Gi, nvidia.com/gpu: "20"}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-3
  annotations:
    hami.io/node-nvidia-register: >-
      [{"id": "GPU-3-0", "index": 0, "count": 10, "devmem": 16000, "devcore": 100, "type": "NVIDIA-Tesla T4", "health": true},
      {"id": "GPU-3-1", "index": 1, "count": 10, "devmem": 16000, "devcore": 100, "type": "NVIDIA-Tesla T4", "health": true}]
status:
  allocatable: {cpu: "32", memory: 128Gi, nvidia.com/gpu: "20"}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: serving
  name: chat-0
  labels: {app: chat}
  annotations: {hami.io/vgpu-devices-allocated: "GPU-1-0,NVIDIA,8000,0:;"}
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: chat, uid: chat, controller: true}]
spec:
  schedulerName: berth
  nodeName: gpu-1
  containers: [{name: main, image: model, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "8000"}}}]
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: serving
  name: chat-1
  labels: {app: chat}
  annotations: {hami.io/vgpu-devices-allocated: "GPU-3-1,NVIDIA,8000,0:;"}
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: chat, uid: chat, controller: true}]
spec:
  schedulerName: berth
  nodeName: gpu-3
  containers: [{name: main, image: model, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "8000"}}}]
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: serving
  name: embed-0
  labels: {app: embed}
  annotations: {hami.io/vgpu-devices-allocated: "GPU-2-0,NVIDIA,8000,0:;"}
  ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: embed, uid: embed, controller: true}]
spec:
  schedulerName: berth
  nodeName: gpu-2
  containers: [{name: main, image: model, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "8000"}}}]
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: research
  name: notebook
  annotations: {hami.io/vgpu-devices-allocated: "GPU-1-1,NVIDIA,10000,0:;"}
spec:
  schedulerName: berth
  nodeName: gpu-1
  containers: [{name: main, image: model, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "10000"}}}]
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: research
  name: train-0
  labels: {pod-group.scheduling.sigs.k8s.io/name: train, pod-group.scheduling.sigs.k8s.io/min-available: "2"}
  annotations: {hami.io/vgpu-devices-allocated: "GPU-2-1,NVIDIA,16000,0:;"}
  ownerReferences: [{apiVersion: batch/v1, kind: Job, name: train, uid: train, controller: true}]
spec:
  schedulerName: berth
  nodeName: gpu-2
  containers: [{name: main, image: model, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "16000"}}}]
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: research
  name: train-1
  labels: {pod-group.scheduling.sigs.k8s.io/name: train, pod-group.scheduling.sigs.k8s.io/min-available: "2"}
  annotations: {hami.io/vgpu-devices-allocated: "GPU-3-0,NVIDIA,16000,0:;"}
  ownerReferences: [{apiVersion: batch/v1, kind: Job, name: train, uid: train, controller: true}]
spec:
  schedulerName: berth
  nodeName: gpu-3
  containers: [{name: main, image: model, resources: {limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "16000"}}}]
status: {phase: Running}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {namespace: serving, name: embed}
spec:
  minAvailable: 1
  selector: {matchLabels: {app: embed}}
