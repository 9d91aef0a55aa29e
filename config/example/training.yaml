# A gang of three. How many such jobs would fit?
#   berth simulate config/example/running.yaml --fill config/example/training.yaml
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: tune
spec:
  runPolicy:
    schedulingPolicy: {minAvailable: 3}
  pytorchReplicaSpecs:
    Master:
      template: &template
        spec:
          schedulerName: berth
          containers:
            - name: pytorch
              image: model
              resources:
                limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "4000"}
    Worker:
      replicas: 2
      template: *template
