# A standby on another node, which takes over when the leader stops.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - disruption-budget.yaml
patches:
  - path: deployment.yaml
