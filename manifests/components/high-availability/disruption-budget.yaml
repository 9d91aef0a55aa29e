apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: berth
  namespace: berth
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/instance: berth
