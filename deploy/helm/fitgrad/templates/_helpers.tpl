{{- define "fitgrad.labels" -}}
app.kubernetes.io/name: fitgrad
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "fitgrad.secret" -}}
{{ .Values.secret.name | default (printf "%s-join" .Release.Name) | quote }}
{{- end }}

{{- define "fitgrad.pod" -}}
automountServiceAccountToken: false
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "fitgrad.container" -}}
image: {{ .Values.image | quote }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
