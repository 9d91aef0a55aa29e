{{/* The labels of one program's pods. Takes (list $ "berth-annotator"). */}}
{{- define "berth.labels" -}}
app.kubernetes.io/name: {{ index . 1 }}
app.kubernetes.io/instance: {{ (index . 0).Release.Name }}
{{- end }}

{{/* What every pod's spec has. */}}
{{- define "berth.pod" -}}
priorityClassName: {{ .Values.priorityClassName | default .Release.Name | quote }}
{{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" }}
{{- with index $.Values $key }}
{{ $key }}: {{ toYaml . | nindent 2 }}
{{- end }}
{{- end }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
{{- end }}

{{/* What every container has. */}}
{{- define "berth.container" -}}
{{- /* Helm reads a number in a values file as a float, and would print 20240131 as 2.0240131e+07. */ -}}
{{- $tag := .Values.image.tag | default .Chart.AppVersion -}}
image: {{ printf "%s:%v" .Values.image.repository (ternary $tag (int64 $tag) (kindIs "string" $tag)) | quote }}
{{- with .Values.image.pullPolicy }}
imagePullPolicy: {{ . }}
{{- end }}
command: [/berth]
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{/* Gives an account the role of this name. Takes (list $ role account namespace); no namespace is the cluster. */}}
{{- define "berth.binding" -}}
{{- $kind := ternary "ClusterRole" "Role" (empty (index . 3)) -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ index . 1 }}
  {{- with index . 3 }}
  namespace: {{ . }}
  {{- end }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ index . 1 }}
subjects:
  - kind: ServiceAccount
    name: {{ index . 2 }}
    namespace: {{ (index . 0).Release.Namespace }}
{{- end }}

{{/* The affinity of a program with two replicas. Takes what berth.labels does. */}}
{{- define "berth.replicaAffinity" -}}
{{- $affinity := (index . 0).Values.affinity | default dict -}}
affinity:
  {{- with $affinity }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
  {{- if not (hasKey $affinity "podAntiAffinity") }}
  podAntiAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        podAffinityTerm:
          topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels: {{- include "berth.labels" . | nindent 14 }}
  {{- end }}
{{- end }}

{{/* The annotations of a pod that reads the configuration. The checksum restarts it when that changes. */}}
{{- define "berth.podAnnotations" -}}
{{- merge (dict "checksum/config" (include "berth.config" . | sha256sum)) (.Values.podAnnotations | default dict) | toYaml }}
{{- end }}

{{/* Lets one of a program's replicas be evicted at a time. Takes (list $ program name). */}}
{{- define "berth.disruptionBudget" -}}
{{- $root := index . 0 -}}
apiVersion: policy/{{ ternary "v1" "v1beta1" (semverCompare ">=1.21.0-0" $root.Capabilities.KubeVersion.Version) }}
kind: PodDisruptionBudget
metadata:
  name: {{ index . 2 }}
  namespace: {{ $root.Release.Namespace }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "berth.labels" . | nindent 6 }}
{{- end }}
