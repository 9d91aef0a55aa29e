{{- $name := .Release.Name -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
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
{{ include "berth.binding" (list . $name $name "") }}
{{- range include "berth.configMapNamespaces" . | fromJsonArray }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ . }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
---
{{ include "berth.binding" (list $ $name $name .) }}
{{- end }}
