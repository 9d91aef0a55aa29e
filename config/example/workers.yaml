# Would these fit?
#   berth simulate config/example/cluster.yaml config/example/new-node.yaml config/example/workers.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  replicas: 8
  selector:
    matchLabels: {app: worker}
  template:
    metadata:
      labels: {app: worker}
    spec:
      schedulerName: berth
      containers:
        - name: main
          image: model
          resources:
            limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "7000"}
