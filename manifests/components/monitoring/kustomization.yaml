# For the Prometheus Operator and Grafana's dashboard sidecar, as kube-prometheus-stack installs them.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - service-monitor.yaml
  # A chart can read no file outside its folder, so the rules and dashboards that both use are there.
  - ../../chart/monitoring
