image:
  # No image is published: build one, push it, and name it here.
  repository: berth
  # The chart's appVersion if empty.
  tag: ""
  # Kubernetes' default if empty.
  pullPolicy: ""
imagePullSecrets: []

# A KubeSchedulerConfiguration, without its apiVersion and kind.
config:
  profiles:
    - schedulerName: berth
# More flags for `berth run`. The webhook is given the `--scheduler-name` flags too.
extraArgs: []
# Where Berth may read ConfigMaps. The namespace of a deviceConfigMap in `config` is added to these.
configMapNamespaces: [kube-system]

# There is no limit, because memory grows with the cluster.
resources:
  requests:
    cpu: 100m
    memory: 128Mi

# These apply to the pods of the scheduler, the annotator and the webhook.
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
# A podAntiAffinity here replaces the chart's own, which puts replicas on different nodes.
affinity: {}
podAnnotations: {}
# If empty, the chart creates a PriorityClass with the release's name.
priorityClassName: ""
# Such as `{name: RUST_LOG, value: debug}`.
env: []
# For the files that `config` or a flag names, such as a CA certificate or a load policy.
extraVolumes: []
extraVolumeMounts: []

# A standby on another node, and a disruption budget.
highAvailability:
  enabled: false

# Copies each node's load from Prometheus to its annotations.
annotator:
  enabled: false
  prometheusAddress: http://prometheus-operated.monitoring.svc:9090
  # More flags for `berth annotate`, such as --card-load, which keeps slices off busy cards.
  extraArgs: []
  # Added to the lists above for the annotator alone, so that only it gets Prometheus's credentials.
  env: []
  extraVolumes: []
  extraVolumeMounts: []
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
  # By an alert's name, its `threshold` and how long it must be exceeded, such as
  # `BerthPodsPendingTooLong: {threshold: 14400, for: 10m}`. The defaults are in monitoring/rules.yaml.
  alerts: {}
