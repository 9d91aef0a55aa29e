{{- if .Values.annotator.enabled }}
{{- $name := print .Release.Name "-annotator" }}
{{- $labels := include "berth.labels" (list . "berth-annotator") -}}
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
    resources: [nodes]
    verbs: [list, patch]
---
{{ include "berth.binding" (list . $name $name "") }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: 1
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "berth.pod" . | nindent 6 }}
      {{- with .Values.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: annotator
          {{- include "berth.container" . | nindent 10 }}
          args:
            - annotate
            - --prometheus-address=$(PROMETHEUS_ADDRESS)
            {{- range .Values.annotator.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: PROMETHEUS_ADDRESS
              value: {{ quote .Values.annotator.prometheusAddress }}
            {{- with concat (.Values.env | default list) (.Values.annotator.env | default list) }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          resources: {{- toYaml .Values.annotator.resources | nindent 12 }}
          {{- with concat (.Values.extraVolumeMounts | default list) (.Values.annotator.extraVolumeMounts | default list) }}
          volumeMounts: {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- with concat (.Values.extraVolumes | default list) (.Values.annotator.extraVolumes | default list) }}
      volumes: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
