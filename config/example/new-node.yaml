# A node that is not bought yet. Its device plugin would write the registration.
apiVersion: v1
kind: Node
metadata:
  name: gpu-3
  annotations:
    hami.io/node-nvidia-register: >-
      [{"id": "GPU-gpu-3-0", "index": 0, "count": 10, "devmem": 24000, "devcore": 100, "type": "NVIDIA A10", "health": true},
      {"id": "GPU-gpu-3-1", "index": 1, "count": 10, "devmem": 24000, "devcore": 100, "type": "NVIDIA A10", "health": true}]
status:
  allocatable: {cpu: "32", memory: 128Gi, nvidia.com/gpu: "20"}
