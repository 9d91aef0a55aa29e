# A pod that outranks those of the example cluster. Whom would it evict?
#   berth explain --from config/example/cluster.yaml -f config/example/urgent.yaml
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: urgent
value: 1000
---
apiVersion: v1
kind: Pod
metadata:
  name: urgent
spec:
  schedulerName: berth
  priorityClassName: urgent
  containers:
    - name: main
      image: model
      resources:
        limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "9000"}
