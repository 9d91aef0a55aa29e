apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: berth-webhook
  namespace: berth
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: berth-webhook
  namespace: berth
spec:
  secretName: berth-webhook-issued
  dnsNames: [berth-webhook.berth.svc]
  # Long, because a renewal reaches the API server before it reaches the pods, and calls fail in between.
  duration: 87600h
  issuerRef:
    name: berth-webhook
