apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth-annotator
  namespace: berth
  labels:
    app.kubernetes.io/name: berth-annotator
spec:
  # Two would only write the same values twice, so there is no leader election.
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: berth-annotator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: berth-annotator
    spec:
      serviceAccountName: berth-annotator
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: annotator
          image: berth
          command: [/berth, annotate, "--prometheus-address=$(PROMETHEUS_ADDRESS)"]
          env:
            - name: PROMETHEUS_ADDRESS
              valueFrom:
                configMapKeyRef:
                  name: berth-annotator
                  key: prometheus-address
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
