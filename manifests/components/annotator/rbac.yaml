apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-annotator
  namespace: berth
---
# The end-to-end tests run `berth annotate` under this role, so it holds all that the command needs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-annotator
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-annotator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth-annotator
subjects:
  - kind: ServiceAccount
    name: berth-annotator
    namespace: berth
