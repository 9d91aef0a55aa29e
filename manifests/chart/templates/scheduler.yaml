{{- $labels := include "berth.labels" (list . "berth") -}}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ .Release.Name }}
value: 1000000000
description: For the Berth scheduler's own pods.
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
data:
  config.yaml: | {{- include "berth.config" . | nindent 4 }}
---
# Berth would create it, and then uninstalling would leave it behind.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: {{ dig "leaderElection" "resourceName" (include "berth.schedulerName" . | lower | replace "_" "-") (.Values.config | default dict) }}
  namespace: {{ .Release.Namespace }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
spec:
  {{- if .Values.highAvailability.enabled }}
  replicas: 2
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  {{- else }}
  replicas: 1
  strategy:
    type: Recreate
  {{- end }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations:
        checksum/config: {{ include "berth.config" . | sha256sum | quote }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      {{- include "berth.pod" . | nindent 6 }}
      {{- if .Values.highAvailability.enabled }}
      {{- include "berth.apart" (list . "berth") | nindent 6 }}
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
      volumes:
        - name: config
          configMap:
            name: {{ .Release.Name }}
{{- if .Values.highAvailability.enabled }}
---
{{ include "berth.disruptionBudget" (list . "berth" .Release.Name) }}
{{- end }}
