{{- $name := printf "%s-gateway" (include "antiphon.name" .) }}
{{- $selector := include "antiphon.selector" (list . "gateway") }}
{{- $toml := include "antiphon.gatewayToml" . }}
{{- $gateway := .Values.gateway }}
{{- $loadSeconds := .Values.worker.loadSeconds }}
{{- range .Values.models }}
{{- $loadSeconds = max $loadSeconds (.loadSeconds | default 0) }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- $selector | nindent 4 }}
data:
  antiphon.toml: | {{- $toml | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- $selector | nindent 4 }}
spec:
  replicas: {{ $gateway.replicas }}
  progressDeadlineSeconds: {{ add $loadSeconds 600 }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- $selector | nindent 8 }}
      annotations: {{ merge (dict "checksum/config" (sha256sum $toml)) $gateway.podAnnotations | toJson }}
    spec:
      {{- include "antiphon.podSettings" (list . $gateway) | nindent 6 }}
      terminationGracePeriodSeconds: {{ add $gateway.unreadySeconds .Values.drainSeconds 15 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $selector | nindent 14 }}
      containers:
        - name: gateway
          image: {{ include "antiphon.image" (list . "gateway") | quote }}
          {{- include "antiphon.containerSettings" . | nindent 10 }}
          command: [antiphon, gateway]
          ports:
            - {name: http, containerPort: 8000}
            - {name: workers, containerPort: 8001}
          env:
            {{- include "antiphon.env" . | nindent 12 }}
            - {name: ANTIPHON_HTTP_HOST, value: 0.0.0.0}
            - {name: ANTIPHON_HTTP_PORT, value: "8000"}
            - {name: ANTIPHON_WORKERS_LISTEN, value: "tcp://0.0.0.0:8001"}
            - {name: ANTIPHON_DATA_DIR, value: /data}
            - {name: ANTIPHON_UNREADY_SECONDS, value: {{ int $gateway.unreadySeconds | quote }}}
            - name: ANTIPHON_ADMIN_KEY
              {{ include "antiphon.fromSecret" (list . "ANTIPHON_ADMIN_KEY") }}
            {{- if .Values.podMonitor.enabled }}
            - name: CALLER_KEYS
              {{ include "antiphon.fromSecret" (list . "ANTIPHON_API_KEY") }}
            - name: PROMETHEUS_API_KEY
              {{ include "antiphon.fromSecret" (list . "PROMETHEUS_API_KEY") }}
            - {name: ANTIPHON_API_KEY, value: "$(CALLER_KEYS),$(PROMETHEUS_API_KEY)"}
            {{- else }}
            - name: ANTIPHON_API_KEY
              {{ include "antiphon.fromSecret" (list . "ANTIPHON_API_KEY") }}
            {{- end }}
            {{- with $gateway.trustedProxies }}
            - {name: FORWARDED_ALLOW_IPS, value: {{ join "," . | quote }}}
            {{- end }}
            {{- range $gateway.env }}
            - {{ toJson . }}
            {{- end }}
          {{- /*
          A gateway gets no callers until every model has a worker. From then on /ready is not
          asked: the loss of one model would take every gateway, and so every model, out of service.
          */}}
          startupProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: {{ div (add $loadSeconds 4) 5 }}
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson $gateway.resources }}
          volumeMounts:
            - {name: data, mountPath: /data}
            {{- include "antiphon.volumeMounts" $gateway | nindent 12 }}
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: {{ .Values.data.existingClaim | default (printf "%s-data" (include "antiphon.name" .)) | quote }}
        {{- include "antiphon.volumes" (list $name $gateway) | nindent 8 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- $selector | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- $selector | nindent 6 }}
