apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth-webhook
  namespace: berth
  labels:
    app.kubernetes.io/name: berth-webhook
    app.kubernetes.io/instance: berth
spec:
  # A device pod that is created while none answers goes to the default scheduler for good.
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: berth-webhook
      app.kubernetes.io/instance: berth
  template:
    metadata:
      labels:
        app.kubernetes.io/name: berth-webhook
        app.kubernetes.io/instance: berth
    spec:
      serviceAccountName: berth-webhook
      priorityClassName: berth
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
        - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: berth-webhook
                    app.kubernetes.io/instance: berth
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: webhook
          image: berth:0.1.0
          command: [/berth]
          args:
            - webhook
            - --config=/etc/berth/config.yaml
            - --listen=:9443
            - --tls-cert-file=/etc/tls/tls.crt
            - --tls-private-key-file=/etc/tls/tls.key
          ports:
            - name: https
              containerPort: 9443
              protocol: TCP
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /etc/berth, readOnly: true}
            - {name: tls, mountPath: /etc/tls, readOnly: true}
      volumes:
        - name: config
          configMap:
            name: berth
        - name: tls
          secret:
            secretName: berth-webhook-issued
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: berth-webhook
  namespace: berth
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: berth-webhook
      app.kubernetes.io/instance: berth
