apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth
  namespace: berth
  labels:
    app.kubernetes.io/name: berth
spec:
  replicas: 1
  # Leader election is off, so an old and a new instance must never overlap.
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
  template:
    metadata:
      labels:
        app.kubernetes.io/name: berth
    spec:
      serviceAccountName: berth
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: berth
          image: berth
          command: [/berth, run, "--listen=0.0.0.0:9395"]
          ports:
            - name: http
              containerPort: 9395
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
          resources:
            requests:
              cpu: 100m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
