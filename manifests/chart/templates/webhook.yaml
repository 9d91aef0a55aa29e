{{- if .Values.webhook.enabled }}
{{- $name := print .Release.Name "-webhook" }}
{{- $labels := include "berth.labels" (list . "berth-webhook") }}
{{- $host := printf "%s.%s.svc" $name .Release.Namespace }}
{{- $secret := ternary (print $name "-issued") $name .Values.webhook.certManager }}
{{- $pem := dict -}}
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
    verbs: [get]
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
    verbs: [get]
---
{{ include "berth.binding" (list $ $name $name .) }}
{{- end }}
---
{{- if .Values.webhook.certManager }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
spec:
  secretName: {{ $secret }}
  dnsNames: [{{ $host }}]
  duration: 87600h
  issuerRef:
    name: {{ $name }}
{{- else }}
{{- /* An upgrade keeps the certificate: a new one would reach the API server before it reached the pods. */}}
{{- $pem = (lookup "v1" "Secret" .Release.Namespace $secret).data }}
{{- if not $pem }}
{{- $authority := genCA $name 3650 }}
{{- $serving := genSignedCert $host nil (list $host) 3650 $authority }}
{{- $pem = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $serving.Cert) "tls.key" (b64enc $serving.Key) }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $secret }}
  namespace: {{ .Release.Namespace }}
type: kubernetes.io/tls
data: {{- toYaml $pem | nindent 2 }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: 2
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations: {{- include "berth.podAnnotations" . | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "berth.pod" . | nindent 6 }}
      {{- include "berth.replicaAffinity" (list . "berth-webhook") | nindent 6 }}
      containers:
        - name: webhook
          {{- include "berth.container" . | nindent 10 }}
          args:
            - webhook
            - --config=/etc/berth/config.yaml
            - --listen=:9443
            - --tls-cert-file=/etc/tls/tls.crt
            - --tls-private-key-file=/etc/tls/tls.key
            {{- range include "berth.schedulerNameFlags" . | fromJsonArray }}
            - {{ print "--scheduler-name=" . | quote }}
            {{- end }}
          {{- with .Values.env }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - name: https
              containerPort: 9443
              protocol: TCP
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml .Values.webhook.resources | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/berth, readOnly: true}
            - {name: tls, mountPath: /etc/tls, readOnly: true}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ .Release.Name }}
        - name: tls
          secret:
            secretName: {{ $secret }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
---
{{ include "berth.disruptionBudget" (list . "berth-webhook" $name) }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
spec:
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https, protocol: TCP}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $name }}
  {{- if .Values.webhook.certManager }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ $name }}
  {{- end }}
webhooks:
  - name: pods.berth.scheduler
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: {{ $name }}, namespace: {{ .Release.Namespace }}, path: /mutate}
      {{- with get $pem "ca.crt" }}
      caBundle: {{ . }}
      {{- end }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    failurePolicy: {{ .Values.webhook.failurePolicy }}
    reinvocationPolicy: IfNeeded
    sideEffects: None
    timeoutSeconds: 5
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, kube-public, kube-node-lease]}
        - {key: hami.io/webhook, operator: NotIn, values: [ignore]}
    objectSelector:
      matchExpressions:
        - {key: app.kubernetes.io/name, operator: NotIn, values: [berth, berth-webhook]}
        - {key: hami.io/webhook, operator: NotIn, values: [ignore]}
{{- end }}
