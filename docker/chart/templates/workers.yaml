{{- $names := list }}
{{- range .Values.models }}
{{- if has .name $names }}{{ fail (printf "two models are named %s" .name) }}{{ end }}
{{- $names = append $names .name }}
{{- $model := include "antiphon.model" (list $ .) | fromJson }}
{{- $workload := list $ $model $model.workload }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $model.workload }}
  labels: {{- include "antiphon.workerSelector" $workload | nindent 4 }}
data:
  antiphon.toml: | {{- include "antiphon.modelToml" $model | nindent 4 }}

{{- if eq (int $model.podsPerReplica) 1 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $model.workload }}
  labels: {{- include "antiphon.workerSelector" $workload | nindent 4 }}
spec:
  {{- if not $model.autoscaling.enabled }}
  replicas: {{ $model.replicas }}
  {{- end }}
  progressDeadlineSeconds: {{ add $model.loadSeconds 600 }}
  strategy:
    {{- if $model.gpus }}
    {{- /* There may be no spare card for a further pod. */}}
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels: {{- include "antiphon.workerSelector" $workload | nindent 6 }}
  template: {{- include "antiphon.workerPod" $workload | nindent 4 }}

{{- else }}
{{- range until (int $model.replicas) }}
{{- $name := printf "%s-%d" $model.workload . }}
{{- $group := list $ $model $name }}
---
# The ranks of one replica meet at its first pod, before that is ready.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "antiphon.workerSelector" $group | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "antiphon.workerSelector" $group | nindent 4 }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "antiphon.workerSelector" $group | nindent 4 }}
spec:
  serviceName: {{ $name }}
  replicas: {{ $model.podsPerReplica }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "antiphon.workerSelector" $group | nindent 6 }}
  template: {{- include "antiphon.workerPod" $group | nindent 4 }}
{{- end }}
{{- end }}
{{- end }}
