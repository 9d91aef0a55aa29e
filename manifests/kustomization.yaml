apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - rbac.yaml
  - priority-class.yaml
  - deployment.yaml
# The name gets a hash of the file, so a change restarts Berth.
configMapGenerator:
  - name: berth
    namespace: berth
    files: [config.yaml]
