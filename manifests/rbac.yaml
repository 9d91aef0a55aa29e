apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth
  namespace: berth
---
# The end-to-end tests run Berth under this role, so it holds all that Berth needs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [nodes, persistentvolumes, persistentvolumeclaims]
    verbs: [list, watch, patch]
  - apiGroups: [""]
    resources: [namespaces, services, replicationcontrollers, resourcequotas]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [scheduling.x-k8s.io]
    resources: [podgroups, elasticquotas]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [podgroups, workloads]
    verbs: [list, watch]
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [list, watch, patch]
  - apiGroups: [scheduling.volcano.sh]
    resources: [queues]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices, deviceclasses, devicetaintrules]
    verbs: [list, watch]
  # Berth creates and deletes only the claims for extended resources that a DeviceClass serves.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [list, watch, patch, create, delete]
  # From Kubernetes 1.36, a change to reservedFor also needs the right to resourceclaims/binding.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/status, resourceclaims/binding]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods/binding, pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth
subjects:
  - kind: ServiceAccount
    name: berth
    namespace: berth
---
# HAMi's device configuration and gpushare's lists of excluded cards. If HAMi is in another namespace, copy
# this role and its binding there.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth
  namespace: kube-system
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: berth
subjects:
  - kind: ServiceAccount
    name: berth
    namespace: berth
---
# Leader election. If leaderElection.resourceNamespace is set, move this role and its binding there.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-election
  namespace: berth
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-election
  namespace: berth
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: berth-election
subjects:
  - kind: ServiceAccount
    name: berth
    namespace: berth
