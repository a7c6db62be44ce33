{{/* What the pods of gateways and workers have in common. */}}

{{/* Takes the root, and `gateway` or a model. */}}
{{- define "antiphon.podSettings" -}}
{{- $root := first . -}}
automountServiceAccountToken: false
{{- /* A Service named antiphon-http would set ANTIPHON_HTTP_PORT. */}}
enableServiceLinks: false
{{- /* So that Antiphon is not process 1, which ignores SIGTERM until it has a handler. */}}
shareProcessNamespace: true
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with $root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $key, $value := pick (last .) "nodeSelector" "tolerations" "affinity" "runtimeClassName" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{- define "antiphon.containerSettings" -}}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes the root and a key of the Secret. */}}
{{- define "antiphon.fromSecret" -}}
valueFrom: {secretKeyRef: {name: {{ include "antiphon.secretName" (first .) | quote }}, key: {{ last . }}}}
{{- end }}

{{- define "antiphon.env" -}}
- {name: ANTIPHON_CONFIG, value: /etc/antiphon/antiphon.toml}
- {name: ANTIPHON_LOG_LEVEL, value: {{ quote .Values.logLevel }}}
- {name: ANTIPHON_LOG_FORMAT, value: {{ quote .Values.logFormat }}}
- {name: ANTIPHON_DRAIN_SECONDS, value: {{ int .Values.drainSeconds | quote }}}
- {name: ANTIPHON_WORKERS_ENCRYPT, value: {{ quote .Values.encryptWorkerLink }}}
- name: ANTIPHON_WORKERS_SECRET
  {{ include "antiphon.fromSecret" (list . "ANTIPHON_WORKERS_SECRET") }}
{{- end }}

{{/* Takes `gateway` or a model. */}}
{{- define "antiphon.volumeMounts" -}}
- {name: config, mountPath: /etc/antiphon, readOnly: true}
- {name: cache, mountPath: /cache}
- {name: tmp, mountPath: /tmp}
{{- range .volumeMounts }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{/* Takes the name of a ConfigMap, and `gateway` or a model. */}}
{{- define "antiphon.volumes" -}}
- {name: config, configMap: {name: {{ first . }}}}
- {name: cache, emptyDir: {}}
- {name: tmp, emptyDir: {}}
{{- range (last .).volumes }}
- {{ toJson . }}
{{- end }}
{{- end }}
