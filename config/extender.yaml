# Leaves pods that ask for example.com/fpga to a server of your own. Other pods never wait for it.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
extenders:
  - urlPrefix: http://127.0.0.1:8888/fpga
    filterVerb: filter
    prioritizeVerb: prioritize
    weight: 1
    # Send node names rather than whole nodes.
    nodeCacheCapable: true
    httpTimeout: 2s
    managedResources:
      - name: example.com/fpga
        # Nodes do not list it: the extender counts it.
        ignoredByScheduler: true
