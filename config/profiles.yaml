# Two scheduler names, served from one process and one account of the cluster:
#   berth run --config config/profiles.yaml
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  # Every default: pods spread over the least used nodes.
  - schedulerName: berth
  # For batch jobs: fill nodes up, so that an autoscaler can remove the empty ones.
  - schedulerName: berth-batch
    plugins:
      score:
        disabled:
          - name: NodeResourcesBalancedAllocation
        enabled:
          - name: NodeResourcesFit
            weight: 5
    pluginConfig:
      - name: NodeResourcesFit
        args:
          scoringStrategy:
            type: MostAllocated
      # Say what would be evicted, and evict nothing.
      - name: DefaultPreemption
        args:
          reportOnly: true
