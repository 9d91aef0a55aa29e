# Asks a DRS decision server which node to take, under the scheduler name that DRS's pods use.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: my-scheduler
    pluginConfig:
      - name: Advisor
        args:
          url: http://127.0.0.1:1234/choose
          # After this long the pod is placed by the scores.
          timeout: 500ms
