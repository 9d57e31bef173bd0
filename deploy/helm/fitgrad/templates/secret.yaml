{{- if not .Values.secret.name }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "fitgrad.secret" . }}
  labels: {{- include "fitgrad.labels" . | nindent 4 }}
data:
  credentials.toml: {{ required "run `fitgrad credentials`, and pass --set-file secret.credentials=FILE" .Values.secret.credentials | b64enc | quote }}
  join.toml: {{ required "run `fitgrad credentials`, and pass --set-file secret.join=FILE" .Values.secret.join | b64enc | quote }}
{{- end }}
