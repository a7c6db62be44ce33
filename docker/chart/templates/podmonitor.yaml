{{- if .Values.podMonitor.enabled }}
{{- $selector := include "antiphon.selector" (list . "gateway") }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "antiphon.name" . }}
  labels: {{ merge (fromYaml $selector) .Values.podMonitor.labels | toJson }}
spec:
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  jobLabel: app.kubernetes.io/name
  podTargetLabels: [app.kubernetes.io/instance] # by which the autoscalers know this release's queues
  podMetricsEndpoints:
    - port: http
      interval: 10s
      authorization:
        credentials: {name: {{ include "antiphon.secretName" . | quote }}, key: PROMETHEUS_API_KEY}
{{- end }}
