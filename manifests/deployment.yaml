apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth
  namespace: berth
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: berth
spec:
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/instance: berth
  template:
    metadata:
      labels:
        app.kubernetes.io/name: berth
        app.kubernetes.io/instance: berth
    spec:
      serviceAccountName: berth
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
        - name: berth
          image: berth:0.1.0
          command: [/berth]
          args:
            - run
            - --config=/etc/berth/config.yaml
            - --listen=:9395
            # Even one replica needs it: an evicted or cut-off pod is replaced while it may still be running.
            - --leader-elect
          ports:
            - name: http
              containerPort: 9395
              protocol: TCP
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 5
            timeoutSeconds: 5
          # There is no limit, because memory grows with the cluster: see docs/install.md.
          resources:
            requests:
              cpu: 100m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: config
              mountPath: /etc/berth
              readOnly: true
      volumes:
        - name: config
          configMap:
            name: berth
