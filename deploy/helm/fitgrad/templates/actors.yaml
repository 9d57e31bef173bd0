apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-actor
  labels: {{- include "fitgrad.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.actors.replicas }}
  selector:
    matchLabels: {{- include "fitgrad.labels" . | nindent 6 }}
      app.kubernetes.io/component: actor
  template:
    metadata:
      labels: {{- include "fitgrad.labels" . | nindent 8 }}
        app.kubernetes.io/component: actor
    spec: {{- include "fitgrad.pod" . | nindent 6 }}
      # An actor holds nothing but a simulator, which has five seconds to close.
      terminationGracePeriodSeconds: 6
      containers:
        - name: actor {{- include "fitgrad.container" . | nindent 10 }}
          args: [actor, --join=/secret/join.toml, --linger]
          resources: {{ toJson .Values.actors.resources }}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
            - {name: secret, mountPath: /secret, readOnly: true}
      volumes:
        - {name: scratch, emptyDir: {}}
        - name: secret
          secret:
            secretName: {{ include "fitgrad.secret" . }}
            defaultMode: 0440
            items: [{key: join.toml, path: join.toml}]
