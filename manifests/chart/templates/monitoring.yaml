{{- if .Values.monitoring.enabled }}
{{- $labels := include "berth.labels" (list . "berth") -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- $labels | nindent 4 }}
  ports:
    - name: http
      port: 9395
      protocol: TCP
      targetPort: http
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  {{- with .Values.monitoring.labels }}
  labels: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  endpoints:
    - port: http
      honorLabels: true
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  {{- with .Values.monitoring.labels }}
  labels: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- $spec := (.Files.Get "monitoring/rules.yaml" | fromYaml).spec }}
{{- range (first $spec.groups).rules }}
{{- $settings := get ($.Values.monitoring.alerts | default dict) .alert | default dict }}
{{- $_ := set . "for" ($settings.for | default .for) }}
{{- if hasKey $settings "threshold" }}
{{- $_ := set . "expr" (regexReplaceAll "[0-9]+$" .expr (int64 $settings.threshold | toString)) }}
{{- end }}
{{- end }}
spec: {{- toYaml $spec | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-dashboards
  namespace: {{ .Release.Namespace }}
  labels:
    grafana_dashboard: "1"
data: {{- (.Files.Glob "monitoring/*.json").AsConfig | nindent 2 }}
{{- end }}
