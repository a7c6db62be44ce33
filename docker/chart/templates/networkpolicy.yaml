{{- if .Values.networkPolicy.enabled }}
{{- $gateways := include "antiphon.selector" (list . "gateway") }}
{{- $workers := include "antiphon.selector" (list . "worker") }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "antiphon.name" . }}-gateway
  labels: {{- $gateways | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- $gateways | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8000}]
      {{- with .Values.networkPolicy.callers }}
      from: {{ toJson . }}
      {{- end }}
    - ports: [{port: 8001}]
      from:
        - podSelector:
            matchLabels: {{- $workers | nindent 14 }}
{{- range .Values.models }}
---
# Only a model's own ranks may reach it: torch.distributed checks nobody, and takes any free port.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "antiphon.name" $ }}-worker-{{ .name }}
  labels: {{- $workers | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- $workers | nindent 6 }}
      antiphon/model: {{ quote .name }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- $workers | nindent 14 }}
              antiphon/model: {{ quote .name }}
{{- end }}
{{- end }}
