{{- define "antiphon.name" -}}
{{- $name := ternary .Release.Name (printf "%s-antiphon" .Release.Name) (contains "antiphon" .Release.Name) -}}
{{- $name | replace "." "-" | trunc 53 | trimSuffix "-" -}}
{{- end }}

{{- define "antiphon.secretName" -}}
{{- .Values.existingSecret | default (include "antiphon.name" .) -}}
{{- end }}

{{/* Takes the root and a component: gateway or worker. */}}
{{- define "antiphon.selector" -}}
app.kubernetes.io/name: antiphon
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes the root and a target of the Dockerfile. */}}
{{- define "antiphon.image" -}}
{{- $root := first . -}}
{{ $root.Values.image.repository }}-{{ last . }}:{{ $root.Values.image.tag | default $root.Chart.AppVersion }}
{{- end }}
