apiVersion: v1
kind: Service
metadata:
  name: berth
  namespace: berth
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: berth
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: berth
  ports:
    - name: http
      port: 9395
      protocol: TCP
      targetPort: http
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: berth
  namespace: berth
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/instance: berth
  endpoints:
    - port: http
      # A series' namespace is that of the pods that it counts, not Berth's own.
      honorLabels: true
