{{/* The scheduler's configuration, and what follows from it. A template returns a list as a JSON array. */}}

{{- define "berth.config" -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
{{- with omit (.Values.config | default dict) "apiVersion" "kind" }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* The values of the --scheduler-name flags in extraArgs, written as one argument or as two. */}}
{{- define "berth.schedulerNameFlags" -}}
{{- $names := list }}
{{- $previous := "" }}
{{- range .Values.extraArgs }}
{{- if or (eq $previous "--scheduler-name") (hasPrefix "--scheduler-name=" .) }}
{{- $names = append $names (trimPrefix "--scheduler-name=" .) }}
{{- end }}
{{- $previous = . }}
{{- end }}
{{- toJson $names }}
{{- end }}

{{/* The names that Berth serves. As in `berth run`, the flags override the profiles. */}}
{{- define "berth.schedulerNames" -}}
{{- $profiles := list }}
{{- range (.Values.config).profiles }}
{{- $profiles = append $profiles (.schedulerName | default "berth") }}
{{- end }}
{{- include "berth.schedulerNameFlags" . | fromJsonArray | default $profiles | default (list "berth") | uniq | toJson }}
{{- end }}

{{/* The Leases that the leader holds: resourceName if it is set, and one for each scheduler name. */}}
{{- define "berth.leaseNames" -}}
{{- $leases := list ((.Values.config).leaderElection).resourceName }}
{{- range include "berth.schedulerNames" . | fromJsonArray }}
{{- $leases = append $leases (lower . | replace "_" "-") }}
{{- end }}
{{- compact $leases | uniq | toJson }}
{{- end }}

{{- define "berth.leaseNamespace" -}}
{{- ((.Values.config).leaderElection).resourceNamespace | default .Release.Namespace }}
{{- end }}

{{/* Where Berth may read ConfigMaps: configMapNamespaces, and the namespace of each deviceConfigMap. */}}
{{- define "berth.configMapNamespaces" -}}
{{- $namespaces := .Values.configMapNamespaces | default list }}
{{- range (.Values.config).profiles }}
{{- range .pluginConfig }}
{{- $key := (.args).deviceConfigMap | default "" }}
{{- if contains "/" $key }}
{{- $namespaces = append $namespaces (splitList "/" $key | first) }}
{{- end }}
{{- end }}
{{- end }}
{{- uniq $namespaces | toJson }}
{{- end }}
