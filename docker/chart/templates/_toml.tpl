{{/* Helm's toToml would sort the models, whose order says which is the default. */}}

{{- define "antiphon.tomlValue" -}}
{{- if kindIs "map" . -}}
  {{- $pairs := list -}}
  {{- range $key, $value := . -}}
    {{- $pairs = append $pairs (printf "%s = %s" (toJson $key) (include "antiphon.tomlValue" $value)) -}}
  {{- end -}}
  {{- printf "{%s}" (join ", " $pairs) -}}
{{- else -}}
  {{- toRawJson . -}}
{{- end -}}
{{- end }}

{{- define "antiphon.tomlKeys" -}}
{{- range $key, $value := . }}
{{ $key }} = {{ include "antiphon.tomlValue" $value }}
{{- end }}
{{- end }}

{{- define "antiphon.modelToml" -}}
[{{ .kind }}.{{ .name }}]
{{- include "antiphon.tomlKeys" .config }}
{{- end }}

{{- define "antiphon.gatewayToml" -}}
version = 1
{{- include "antiphon.tomlKeys" .Values.gateway.config }}
{{- range .Values.models }}
{{- $model := include "antiphon.model" (list $ .) | fromJson }}
{{- /* To a gateway alone, `load` says only whether it waits for the model to be ready. */}}
{{- $_ := merge $model.config (dict "load" (ternary "at_start" "on_demand" (gt (int $model.replicas) 0))) }}

{{ include "antiphon.modelToml" $model }}
{{- end }}
{{- end }}
