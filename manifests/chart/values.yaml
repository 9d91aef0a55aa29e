image:
  # No image is published: build one, push it, and name it here.
  repository: berth
  # The chart's appVersion if empty.
  tag: ""
imagePullSecrets: []

# A KubeSchedulerConfiguration, without its apiVersion and kind.
config:
  profiles:
    - schedulerName: berth
# More flags for `berth run`.
extraArgs: []
# Where Berth may read ConfigMaps. Add HAMi's namespace if it is another, and set deviceConfigMap in `config`.
configMapNamespaces: [kube-system]

# There is no limit, because memory grows with the cluster.
resources:
  requests:
    cpu: 100m
    memory: 128Mi
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}

# A standby on another node, and a disruption budget.
highAvailability:
  enabled: false

# Copies each node's load from Prometheus to its annotations.
annotator:
  enabled: false
  prometheusAddress: http://prometheus-operated.monitoring.svc:9090
  # More flags for `berth annotate`.
  extraArgs: []
  resources:
    requests:
      cpu: 10m
      memory: 64Mi

# Routes device pods that name no scheduler to Berth.
webhook:
  enabled: false
  # Has cert-manager issue the certificate. Otherwise the chart makes one for ten years, and keeps it on upgrades.
  certManager: false
  # With Fail, no pod outside the system namespaces can be created while the webhook is down.
  failurePolicy: Ignore
  resources:
    requests:
      cpu: 10m
      memory: 32Mi

# A ServiceMonitor and alert rules for the Prometheus Operator, and dashboards for Grafana's sidecar.
monitoring:
  enabled: false
  # Whatever your Prometheus selects monitors and rules by, such as `release: kube-prometheus-stack`.
  labels: {}
