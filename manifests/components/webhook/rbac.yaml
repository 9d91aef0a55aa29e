apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-webhook
  namespace: berth
---
# The node that a device pod names in nodeName, to see whether it shares its cards.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-webhook
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-webhook
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth-webhook
subjects:
  - kind: ServiceAccount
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
