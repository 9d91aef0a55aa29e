# Keeps six resources level for pods that ask for the same and use different things.
# The footprints are DRS's three workloads, scaled so that a full node runs 16 pods.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - pluginConfig:
      - name: LoadBalance
        args:
          networkCapacity: 160M
          diskCapacity: 160M
      - name: LoadAware
        args:
          footprints:
            - nameContains: video
              usage: {cpu: 500m, memory: 230M, networkIn: 1125k, networkOut: 249k, diskWrite: 154k}
            - nameContains: net
              usage: {cpu: 270m, memory: 462M, networkIn: 8004k, networkOut: 7140k, diskWrite: 158k}
            - nameContains: disk
              usage: {cpu: 500m, memory: 229600k, networkIn: 1260k, networkOut: 273k, diskWrite: 8626k}
