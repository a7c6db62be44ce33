{{- $metrics := dict "queueDepth" "antiphon_queue_depth" "queuedAudioSeconds" "antiphon_queued_audio_seconds" "liveStreams" "antiphon_live_streams" }}
{{- range .Values.models }}
{{- $model := include "antiphon.model" (list $ .) | fromJson }}
{{- $scaling := $model.autoscaling }}
{{- if $scaling.enabled }}
{{- if not (or $scaling.queueDepth $scaling.queuedAudioSeconds $scaling.liveStreams) }}
{{- fail (printf "the model %s: autoscaling needs a metric that is not 0" .name) }}
{{- end }}
{{- if or (not $model.replicas) (gt (int $model.replicas) (int $scaling.maxReplicas)) }}
{{- fail (printf "the model %s: replicas must be from 1 to maxReplicas" .name) }}
{{- end }}
---
# Each gateway reports its own queue. An External metric is the sum of all the series that match.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $model.workload }}
  labels: {{- include "antiphon.workerSelector" (list $ $model $model.workload) | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $model.workload }}}
  minReplicas: {{ $model.replicas }}
  maxReplicas: {{ $scaling.maxReplicas }}
  metrics:
    {{- range $key, $metric := $metrics }}
    {{- with get $scaling $key }}
    - type: External
      external:
        metric:
          name: {{ $metric }}
          selector:
            matchLabels:
              model: {{ quote $model.name }}
              app_kubernetes_io_instance: {{ quote $.Release.Name }}
        target: {type: AverageValue, averageValue: {{ toJson . | quote }}}
    {{- end }}
    {{- end }}
{{- end }}
{{- end }}
