{{/* The labels of one program's pods. Takes (list $ "berth-annotator"). */}}
{{- define "berth.labels" -}}
app.kubernetes.io/name: {{ index . 1 }}
app.kubernetes.io/instance: {{ (index . 0).Release.Name }}
{{- end }}

{{- define "berth.config" -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
{{- with omit (.Values.config | default dict) "apiVersion" "kind" }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "berth.schedulerName" -}}
{{- dig "profiles" list (.Values.config | default dict) | first | default dict | dig "schedulerName" "berth" }}
{{- end }}

{{/* What every pod's spec has. */}}
{{- define "berth.pod" -}}
priorityClassName: {{ .Release.Name }}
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
image: {{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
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

{{/* Keeps one program's replicas on different nodes where it can. Takes what berth.labels does. */}}
{{- define "berth.apart" -}}
affinity:
  podAntiAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        podAffinityTerm:
          topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels: {{- include "berth.labels" . | nindent 14 }}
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
