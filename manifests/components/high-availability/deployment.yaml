apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth
  namespace: berth
spec:
  replicas: 2
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    spec:
      affinity:
        # Only a preference, so that a cluster of one node can still roll out.
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: berth
                    app.kubernetes.io/instance: berth
