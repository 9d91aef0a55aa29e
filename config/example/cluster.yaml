# A small cluster with one Pending pod, for trying the commands:
#   berth explain --from config/example/cluster.yaml trainer
#   berth top --from config/example/cluster.yaml
apiVersion: v1
kind: Node
metadata:
  name: cpu-1
status:
  allocatable: {cpu: "32", memory: 128Gi}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-1
  annotations:
    hami.io/node-nvidia-register: >-
      [{"id": "GPU-gpu-1-0", "index": 0, "count": 10, "devmem": 16000, "devcore": 100, "type": "NVIDIA-Tesla T4", "health": true},
      {"id": "GPU-gpu-1-1", "index": 1, "count": 10, "devmem": 16000, "devcore": 100, "type": "NVIDIA-Tesla T4", "health": true}]
status:
  allocatable: {cpu: "32", memory: 128Gi, nvidia.com/gpu: "20"}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-2
  annotations:
    hami.io/node-nvidia-register: >-
      [{"id": "GPU-gpu-2-0", "index": 0, "count": 10, "devmem": 24000, "devcore": 100, "type": "NVIDIA A10", "health": true},
      {"id": "GPU-gpu-2-1", "index": 1, "count": 10, "devmem": 24000, "devcore": 100, "type": "NVIDIA A10", "health": true}]
spec:
  taints: [{key: team, value: research, effect: NoSchedule}]
status:
  allocatable: {cpu: "32", memory: 128Gi, nvidia.com/gpu: "20"}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: serving
  name: chat
  annotations:
    hami.io/vgpu-devices-allocated: "GPU-gpu-1-0,NVIDIA,9000,30:;"
spec:
  schedulerName: berth
  nodeName: gpu-1
  containers:
    - name: main
      image: model
      resources:
        limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1", nvidia.com/gpumem: "9000", nvidia.com/gpucores: "30"}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: serving
  name: embed
  annotations:
    hami.io/vgpu-devices-allocated: "GPU-gpu-1-1,NVIDIA,12000,40:;"
spec:
  schedulerName: berth
  nodeName: gpu-1
  containers:
    - name: main
      image: model
      resources:
        limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1", nvidia.com/gpumem: "12000", nvidia.com/gpucores: "40"}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: research
  name: finetune
  annotations:
    hami.io/vgpu-devices-allocated: "GPU-gpu-2-1,NVIDIA,8000,100:;"
spec:
  schedulerName: berth
  nodeName: gpu-2
  containers:
    - name: main
      image: model
      resources:
        limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1", nvidia.com/gpumem: "8000", nvidia.com/gpucores: "100"}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: research
  name: notebook
  annotations:
    hami.io/vgpu-devices-allocated: "GPU-gpu-2-0,NVIDIA,6000,20:;"
spec:
  schedulerName: berth
  nodeName: gpu-2
  containers:
    - name: main
      image: model
      resources:
        limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1", nvidia.com/gpumem: "6000", nvidia.com/gpucores: "20"}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: default
  name: trainer
spec:
  schedulerName: berth
  containers:
    - name: main
      image: model
      resources:
        limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1", nvidia.com/gpumem: "9000", nvidia.com/gpucores: "50"}
