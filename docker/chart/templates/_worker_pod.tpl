{{/* Takes the root, a model, and the name of a Deployment or a StatefulSet. */}}
{{- define "antiphon.workerPod" -}}
{{- $root := first . -}}
{{- $model := index . 1 -}}
{{- $owner := last . -}}
{{- $drain := int $root.Values.drainSeconds -}}
{{- $spansPods := gt (int $model.podsPerReplica) 1 -}}
{{- $check := list "python" "-I" "/opt/venv/bin/healthcheck.py" "worker" -}}
{{- $resources := deepCopy $model.resources -}}
{{- if $model.gpus -}}
  {{- $resources = merge $resources (dict "limits" (dict $model.gpuResource $model.gpus)) -}}
{{- end -}}
metadata:
  labels: {{- include "antiphon.workerSelector" . | nindent 4 }}
  annotations: {{ toJson $model.podAnnotations }}
spec:
  {{- include "antiphon.podSettings" (list $root $model) | nindent 2 }}
  terminationGracePeriodSeconds: {{ add $drain 15 }}
  containers:
    - name: worker
      image: {{ quote $model.image }}
      {{- include "antiphon.containerSettings" $root | nindent 6 }}
      command:
        {{- /* When a rank fails the others exit, and Kubernetes starts them all again. */}}
        {{- if $model.torchrun }}
        - torchrun
        - --nproc-per-node={{ $model.ranksPerPod }}
        {{- if $spansPods }}
        - --nnodes={{ $model.podsPerReplica }}
        - --node-rank=$(NODE_RANK)
        - --master-addr={{ $owner }}-0.{{ $owner }}
        - --rdzv-conf=timeout={{ int $model.loadSeconds }}
        {{- else }}
        - --master-addr=127.0.0.1
        {{- end }}
        - --shutdown-timeout={{ add $drain 10 }}
        - --module
        {{- end }}
        - antiphon
        - worker
        - {{ quote $model.name }}
      env:
        {{- include "antiphon.env" $root | nindent 8 }}
        - {name: ANTIPHON_WORKERS_GATEWAY, value: "tcp://{{ include "antiphon.name" $root }}-gateways:8001"}
        - {name: ANTIPHON_WORKERS_HEALTH_FILE, value: /tmp/antiphon-joined}
        {{- if $spansPods }}
        - name: NODE_RANK
          valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}
        {{- end }}
        {{- range $model.env }}
        - {{ toJson . }}
        {{- end }}
      {{- if $spansPods }}
      {{- /* Only the first pod joins the gateways. It watches the others, and drains through them. */}}
      {{- $check = list "sh" "-c" (printf "[ $NODE_RANK != 0 ] || %s" (join " " $check)) }}
      lifecycle:
        preStop:
          exec: {command: [sh, -c, "[ $NODE_RANK = 0 ] || sleep {{ $drain }}"]}
      {{- end }}
      startupProbe:
        exec: {command: {{ toJson $check }}}
        periodSeconds: 5
        timeoutSeconds: 5
        failureThreshold: {{ div (add $model.loadSeconds 4) 5 }}
      readinessProbe:
        exec: {command: {{ toJson $check }}}
        timeoutSeconds: 5
      livenessProbe:
        exec: {command: {{ toJson $check }}}
        periodSeconds: 10
        timeoutSeconds: 5
        failureThreshold: {{ div (add $model.unjoinedSeconds 9) 10 }}
      resources: {{ toJson $resources }}
      volumeMounts:
        - {name: models, mountPath: /models}
        - {name: shm, mountPath: /dev/shm}
        {{- include "antiphon.volumeMounts" $model | nindent 8 }}
  volumes:
    {{- with $root.Values.modelCache.existingClaim }}
    - {name: models, persistentVolumeClaim: {claimName: {{ quote . }}}}
    {{- else }}
    - {name: models, emptyDir: {}}
    {{- end }}
    {{- /* NCCL's buffers; a container's own /dev/shm is 64 MB. */}}
    - {name: shm, emptyDir: {medium: Memory, sizeLimit: 8Gi}}
    {{- include "antiphon.volumes" (list $model.workload $model) | nindent 4 }}
{{- end }}
