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

{{- define "fitgrad.value" -}}
{{ ternary (toString .) (toJson .) (kindIs "string" .) }}
{{- end }}

{{/* The learner's options as arguments. The demonstration is not in values.yaml, since Helm would merge it with the user's. */}}
{{- define "fitgrad.options" -}}
{{- $options := deepCopy (.Values.options | default (dict "utility" "entropy" "steps" "2e10")) }}
{{- range $name, $value := dict "env" "FrozenLake8x8-v1" "parallel" (max 1 .Values.actors.replicas) }}
{{- if not (get $options $name) }}{{ $_ := set $options $name $value }}{{ end }}
{{- end }}
{{- range $name, $values := $options }}
{{- $flag := printf "--%s" (replace "_" "-" $name) }}
{{- range $value := ternary $values (list $values) (kindIs "slice" $values) }}
{{- if kindIs "map" $value }}
{{- range $key, $inner := $value }}
{{- $text := include "fitgrad.value" $inner }}
{{- if and (kindIs "slice" $inner) (has $flag (list "--range" "--column")) }}
{{- $text = join (ternary ":" "," (eq $flag "--range")) $inner }}
{{- end }}
- {{ printf "%s=%s%s%s" $flag $key (ternary ":" "=" (eq $flag "--utility")) $text | quote }}
{{- end }}
{{- else if kindIs "bool" $value }}
{{- if $value }}
- {{ quote $flag }}
{{- end }}
{{- else if not (kindIs "invalid" $value) }}
- {{ printf "%s=%s" $flag (include "fitgrad.value" $value) | quote }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
