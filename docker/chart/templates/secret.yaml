{{- if not .Values.existingSecret }}
{{- $name := include "antiphon.name" . }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "antiphon.selector" (list . "gateway") | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep # stored responses belong to these keys
data:
  {{- range list "ANTIPHON_API_KEY" "ANTIPHON_ADMIN_KEY" "ANTIPHON_WORKERS_SECRET" "PROMETHEUS_API_KEY" }}
  {{ . }}: {{ get $kept . | default (randAlphaNum 48 | b64enc) | quote }}
  {{- end }}
{{- end }}
