{{- if .Values.serviceMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name }}-learner
  labels: {{- include "fitgrad.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "fitgrad.labels" . | nindent 6 }}
  endpoints:
    - {port: metrics, interval: 10s}
{{- end }}
