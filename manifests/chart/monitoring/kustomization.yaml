apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rules.yaml
configMapGenerator:
  - name: berth-dashboards
    namespace: berth
    files: [berth-devices.json, berth-scheduler.json]
    options:
      disableNameSuffixHash: true
      labels:
        grafana_dashboard: "1"
