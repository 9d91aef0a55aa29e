# Every setting that is Berth's own. The test also swaps `deviceConfigMap` for `deviceConfigFile`, which excludes it.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection: {qps: 50, burst: 100}
leaderElection:
  {leaderElect: true, resourceName: a, resourceNamespace: b, leaseDuration: 15s, renewDeadline: 10s, retryPeriod: 2s}
profiles:
  - schedulerName: berth
    plugins:
      multiPoint:
        disabled: [{name: Ascend}, {name: GPUPacking}]
    pluginConfig:
      - name: HAMi
        args: {deviceConfigMap: a/b, nodePolicy: spread, cardPolicy: topology-aware, exactModels: true, metrics: true}
      - name: GPUShare
        args: {multipleContainers: true}
      - name: Coscheduling
        args: {holdAfterSeconds: 600, releaseAfterSeconds: 600, disruptionMode: All}
      - name: DefaultPreemption
        args: {reportOnly: true, minRuntimeSeconds: 60}
      - name: Defragment
        args: {afterSeconds: 300, maxMovesPerHour: 20}
      - name: Teams
        args:
          teams:
            - {name: a, namespaces: [a], guarantee: {cards: 0}, max: {cards/T4: 8}, weight: 2, parent: b}
            - {name: b, namespaceSelector: {matchLabels: {a: b}}}
      - name: LoadAware
        args:
          policyConfigPath: config/crane/policy.yaml
          timeZone: Europe/Berlin
          footprints:
            - nameContains: a
              matchLabels: {a: b}
              usage: {cpu: 1, memory: 1Gi, networkIn: 1M, networkOut: 1M, diskRead: 1M, diskWrite: 1M}
      - name: LoadBalance
        args: {networkCapacity: 1G, diskCapacity: 1G}
      - name: Advisor
        args: {url: "http://127.0.0.1:1", timeout: 2s}
  - schedulerName: former-names
    pluginConfig:
      - name: Dynamic
        args: {policyConfigPath: config/crane/policy.yaml, timeZone: Europe/Berlin}
      - name: CapacityScheduling
      - name: dqn-plugin
        args: {url: "http://127.0.0.1:1"}
