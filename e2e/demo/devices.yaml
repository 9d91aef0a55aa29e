# The demo's device pods, created one at a time in this order. The GPU has 16000 MiB.
apiVersion: v1
kind: Pod
metadata:
  name: notebook
  annotations: {kubernetes.io/description: "4000 MiB of a GPU"}
spec:
  schedulerName: berth
  tolerations: [{key: cards, operator: Exists}]
  containers:
    - name: main
      image: app
      resources:
        limits: {nvidia.com/gpu: 1, nvidia.com/gpumem: 4000}
---
apiVersion: v1
kind: Pod
metadata:
  name: inference
  annotations: {kubernetes.io/description: "5000 MiB of a GPU"}
spec:
  schedulerName: berth
  tolerations: [{key: cards, operator: Exists}]
  containers:
    - name: main
      image: app
      resources:
        limits: {nvidia.com/gpu: 1, nvidia.com/gpumem: 5000}
---
apiVersion: v1
kind: Pod
metadata:
  name: trainer
  annotations: {kubernetes.io/description: "9000 MiB of a GPU"}
spec:
  schedulerName: berth
  tolerations: [{key: cards, operator: Exists}]
  containers:
    - name: main
      image: app
      resources:
        limits: {nvidia.com/gpu: 1, nvidia.com/gpumem: 9000}
---
apiVersion: v1
kind: Pod
metadata:
  name: speech
  annotations: {kubernetes.io/description: "a quarter of an NPU, beside a sidecar"}
spec:
  schedulerName: berth
  tolerations: [{key: cards, operator: Exists}]
  containers:
    - {name: istio-proxy, image: proxy}
    - name: main
      image: app
      resources:
        limits: {huawei.com/Ascend910B3: 1, huawei.com/Ascend910B3-memory: 16384}
---
apiVersion: v1
kind: Pod
metadata:
  name: legacy
  annotations: {kubernetes.io/description: "3 GiB through gpushare"}
spec:
  schedulerName: berth
  tolerations: [{key: cards, operator: Exists}]
  containers:
    - name: main
      image: app
      resources:
        limits: {aliyun.com/gpu-mem: 3}
