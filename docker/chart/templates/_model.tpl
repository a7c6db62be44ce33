{{/* Takes the root and an entry of `models`. Gives it as JSON, checked and with its defaults. */}}
{{- define "antiphon.model" -}}
{{- $root := first . -}}
{{- $model := mergeOverwrite (dict "config" dict) (deepCopy $root.Values.worker) (deepCopy (last .)) -}}
{{- $engine := $model.config.engine | default "hf" | lower -}}
{{- $ranks := mul ($model.config.tp | default 1) ($model.config.pp | default 1) -}}
{{- $pods := int $model.podsPerReplica -}}
{{- $ranksPerPod := div $ranks $pods -}}
{{- $cpuOnly := has $model.kind (list "voice" "speakers") -}}
{{- if and $cpuOnly (not (hasKey (last .) "gpus")) }}{{ $_ := set $model "gpus" 0 }}{{ end -}}

{{- $problem := "" -}}
{{- if mod $ranks $pods -}}
  {{- $problem = printf "tp * pp is %d, which podsPerReplica (%d) does not divide" $ranks $pods -}}
{{- else if and $model.gpus $cpuOnly -}}
  {{- $problem = printf "a %s model runs on CPUs only" $model.kind -}}
{{- else if and $model.gpus (ne (int $model.gpus) (int $ranksPerPod)) -}}
  {{- $problem = printf "each pod runs %d rank(s), so gpus must be that or 0" $ranksPerPod -}}
{{- else if and (gt $pods 1) (ne $engine "hf") -}}
  {{- $problem = "only the hf engine spreads a replica over pods" -}}
{{- else if and (gt $pods 1) $model.autoscaling.enabled -}}
  {{- $problem = "a replica of several pods cannot be autoscaled" -}}
{{- end -}}
{{- with $problem }}{{ fail (printf "the model %s: %s" $model.name .) }}{{ end -}}

{{- $target := "cpu" -}}
{{- if eq $model.kind "voice" }}{{ $target = "voice" -}}
{{- else if ne $engine "hf" }}{{ $target = $engine -}}
{{- else if $model.gpus }}{{ $target = "cuda" }}{{ end -}}

{{- /*
A gateway refuses a replica that differs from those it has, so a rolling update to another table
would never end. The table is therefore part of the name, and a change replaces the workload.
*/ -}}
{{- $digest := list $root.Release.Name $pods (include "antiphon.modelToml" $model) | toJson | sha256sum | trunc 6 -}}
{{- $stem := printf "%s-%s" (include "antiphon.name" $root) $model.name | trunc 41 | trimSuffix "-" -}}

{{- mergeOverwrite $model (dict
  "workload" (printf "%s-%s" $stem $digest)
  "image" ($model.image | default (include "antiphon.image" (list $root $target)))
  "ranksPerPod" $ranksPerPod
  "torchrun" (and (gt $ranks 1) (eq $engine "hf"))
) | toJson -}}
{{- end }}

{{/* Takes the root, a model, and the name of a Deployment or a StatefulSet. */}}
{{- define "antiphon.workerSelector" -}}
{{ include "antiphon.selector" (list (first .) "worker") }}
antiphon/model: {{ (index . 1).name | quote }}
antiphon/workload: {{ last . }}
{{- end }}
