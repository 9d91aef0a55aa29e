# The demo's pods, created one at a time in this order. The demo prints each description.
apiVersion: v1
kind: Pod
metadata:
  name: database
  annotations: {kubernetes.io/description: "6 CPUs, on an SSD"}
spec:
  schedulerName: berth
  nodeSelector: {disk: ssd}
  containers:
    - {name: main, image: app, resources: {requests: {cpu: "6", memory: 16Gi}}}
---
apiVersion: v1
kind: Pod
metadata:
  name: web
  annotations: {kubernetes.io/description: "half a CPU, anywhere"}
spec:
  schedulerName: berth
  containers:
    - {name: main, image: app, resources: {requests: {cpu: 500m, memory: 1Gi}}}
---
apiVersion: v1
kind: Pod
metadata:
  name: experiment
  annotations: {kubernetes.io/description: "12 CPUs, tolerates the taint"}
spec:
  schedulerName: berth
  tolerations:
    - {key: team, value: research}
  containers:
    - {name: main, image: app, resources: {requests: {cpu: "12", memory: 8Gi}}}
---
apiVersion: v1
kind: Pod
metadata:
  name: report
  annotations: {kubernetes.io/description: "4 CPUs, anywhere"}
spec:
  schedulerName: berth
  containers:
    - {name: main, image: app, resources: {requests: {cpu: "4", memory: 4Gi}}}
