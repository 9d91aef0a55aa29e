apiVersion: v1
kind: Service
metadata:
  name: berth-webhook
  namespace: berth
spec:
  selector:
    app.kubernetes.io/name: berth-webhook
    app.kubernetes.io/instance: berth
  ports:
    - {name: https, port: 443, targetPort: https, protocol: TCP}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: berth-webhook
  annotations:
    cert-manager.io/inject-ca-from: berth/berth-webhook
webhooks:
  - name: pods.berth.scheduler
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: berth-webhook, namespace: berth, path: /mutate}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    # With Fail, no pod that the selectors match can be created while the webhook is down.
    failurePolicy: Ignore
    reinvocationPolicy: IfNeeded
    sideEffects: None
    timeoutSeconds: 5
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, kube-public, kube-node-lease]}
        - {key: hami.io/webhook, operator: NotIn, values: [ignore]}
    objectSelector:
      matchExpressions:
        # Berth's own pods must be able to start without it.
        - {key: app.kubernetes.io/name, operator: NotIn, values: [berth, berth-webhook]}
        - {key: hami.io/webhook, operator: NotIn, values: [ignore]}
