{{- /*
Not empty if new scheduler pods may start while the old ones run: there are no old ones, or their leader holds a Lease
that the new ones need. Otherwise both would lead. Without a cluster, as in `helm template`, it is never empty.
*/}}
{{- define "berth.mayOverlap" }}
{{- if not (lookup "apps/v1" "Deployment" .Release.Namespace .Release.Name) }}yes{{ end }}
{{- range include "berth.leaseNames" . | fromJsonArray }}
{{- if ((lookup "coordination.k8s.io/v1" "Lease" (include "berth.leaseNamespace" $) .).spec).holderIdentity }}yes{{ end }}
{{- end }}
{{- end }}

{{- $name := print .Release.Name "-election" }}
{{- $namespace := include "berth.leaseNamespace" . -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ $namespace }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
{{ include "berth.binding" (list . $name .Release.Name $namespace) }}
{{- range include "berth.leaseNames" . | fromJsonArray }}
{{- /* Helm refuses to take over an object that it did not create, so such a Lease is left out. */}}
{{- $existing := lookup "coordination.k8s.io/v1" "Lease" $namespace . }}
{{- $owner := ($existing.metadata).annotations | default dict }}
{{- $isOurs := and (eq (get $owner "meta.helm.sh/release-name") $.Release.Name) (eq (get $owner "meta.helm.sh/release-namespace") $.Release.Namespace) }}
{{- if or (not $existing) $isOurs }}
---
# Berth would create it, and then uninstalling would leave it behind.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: {{ quote . }}
  namespace: {{ $namespace }}
{{- end }}
{{- end }}
