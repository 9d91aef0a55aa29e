# Two teams for config/example/teams.yaml. See docs/teams.md.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: berth
    pluginConfig:
      - name: Teams
        args:
          teams:
            - name: research
              namespaces: [lab]
              guarantee: {cards: 2}
              max: {cards: 4}
            - name: product
              namespaces: [serving]
              guarantee: {cards: 2}
