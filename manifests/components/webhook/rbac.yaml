apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-webhook
  namespace: berth
---
# HAMi's device configuration. If HAMi is in another namespace, copy this role and its binding there.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-webhook
  namespace: kube-system
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-webhook
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: berth-webhook
subjects:
  - kind: ServiceAccount
    name: berth-webhook
    namespace: berth
