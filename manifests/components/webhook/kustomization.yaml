# Routes device pods that name no scheduler to Berth. It needs cert-manager; the chart can do without.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
  - certificate.yaml
  - deployment.yaml
  - registration.yaml
