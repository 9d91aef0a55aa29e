apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth-annotator
  namespace: berth
  labels:
    app.kubernetes.io/name: berth-annotator
    app.kubernetes.io/instance: berth
spec:
  # Two would only write the same values twice, so there is no leader election.
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: berth-annotator
      app.kubernetes.io/instance: berth
  template:
    metadata:
      labels:
        app.kubernetes.io/name: berth-annotator
        app.kubernetes.io/instance: berth
    spec:
      serviceAccountName: berth-annotator
      priorityClassName: berth
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
        - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: annotator
          image: berth:0.1.0
          command: [/berth]
          args: [annotate, "--prometheus-address=$(PROMETHEUS_ADDRESS)"]
          env:
            - name: PROMETHEUS_ADDRESS
              # The Prometheus Operator's Service, in its usual namespace.
              value: http://prometheus-operated.monitoring.svc:9090
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
