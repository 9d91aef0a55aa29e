# Copies each node's load from Prometheus to its annotations.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
  - deployment.yaml
