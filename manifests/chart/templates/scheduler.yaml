{{- $labels := include "berth.labels" (list . "berth") }}
{{- if not .Values.priorityClassName }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ .Release.Name }}
value: 1000000000
description: For the Berth scheduler's own pods.
---
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
data:
  config.yaml: | {{- include "berth.config" . | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ if .Values.highAvailability.enabled }}2{{ else }}1{{ end }}
  strategy:
    {{- if and .Values.highAvailability.enabled (include "berth.mayOverlap" .) }}
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- else }}
    type: Recreate
    {{- end }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations: {{- include "berth.podAnnotations" . | nindent 8 }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      {{- include "berth.pod" . | nindent 6 }}
      {{- if .Values.highAvailability.enabled }}
      {{- include "berth.replicaAffinity" (list . "berth") | nindent 6 }}
      {{- else if .Values.affinity }}
      affinity: {{- toYaml .Values.affinity | nindent 8 }}
      {{- end }}
      containers:
        - name: berth
          {{- include "berth.container" . | nindent 10 }}
          args:
            - run
            - --config=/etc/berth/config.yaml
            - --listen=:9395
            - --leader-elect
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with .Values.env }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - name: http
              containerPort: 9395
              protocol: TCP
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - name: config
              mountPath: /etc/berth
              readOnly: true
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ .Release.Name }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- if .Values.highAvailability.enabled }}
---
{{ include "berth.disruptionBudget" (list . "berth" .Release.Name) }}
{{- end }}
