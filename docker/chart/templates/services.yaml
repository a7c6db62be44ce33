{{- $selector := include "antiphon.selector" (list . "gateway") }}
{{- $service := .Values.gateway.service }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "antiphon.name" . }}
  labels: {{- $selector | nindent 4 }}
  annotations: {{ toJson $service.annotations }}
spec:
  type: {{ $service.type }}
  selector: {{- $selector | nindent 4 }}
  ports:
    - {name: http, port: {{ $service.port }}, targetPort: http}
---
# Workers dial every address of this name. It lists gateways that are not ready, which wait for
# workers, and those that are stopping, which still need them.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "antiphon.name" . }}-gateways
  labels: {{- $selector | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- $selector | nindent 4 }}
  ports:
    - {name: workers, port: 8001, targetPort: workers}
