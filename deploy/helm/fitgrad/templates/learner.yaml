apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-learner
  labels: {{- include "fitgrad.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "fitgrad.labels" . | nindent 4 }}
    app.kubernetes.io/component: learner
  ports:
    - {name: actors, port: 7700}
    - {name: metrics, port: 9700}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}-learner
  labels: {{- include "fitgrad.labels" . | nindent 4 }}
spec:
  serviceName: {{ .Release.Name }}-learner
  replicas: 1
  {{- /* With OrderedReady, an upgrade never replaces a pod that crash-loops. Neither this nor the volume can change later. */}}
  {{- $management := "Parallel" }}
  {{- $storage := .Values.learner.storage }}
  {{- with (lookup "apps/v1" "StatefulSet" .Release.Namespace (printf "%s-learner" .Release.Name)).spec }}
  {{- $management = .podManagementPolicy }}
  {{- $storage = (first .volumeClaimTemplates).spec.resources.requests.storage }}
  {{- end }}
  podManagementPolicy: {{ $management }}
  selector:
    matchLabels: {{- include "fitgrad.labels" . | nindent 6 }}
      app.kubernetes.io/component: learner
  template:
    metadata:
      labels: {{- include "fitgrad.labels" . | nindent 8 }}
        app.kubernetes.io/component: learner
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9700"
    spec: {{- include "fitgrad.pod" . | nindent 6 }}
      terminationGracePeriodSeconds: 120
      containers:
        - name: learner {{- include "fitgrad.container" . | nindent 10 }}
          args:
            - learner
            - --out=/data/run
            - --resume
            - --linger
            - --listen=0.0.0.0:7700
            - --metrics=0.0.0.0:9700
            - --advertise={{ .Release.Name }}-learner:7700
            - --credentials=/secret/credentials.toml
            {{- include "fitgrad.options" . | trim | nindent 12 }}
          ports:
            - {name: actors, containerPort: 7700}
            - {name: metrics, containerPort: 9700}
          # The kubelet's gRPC probe cannot speak TLS, so the probes ask the metrics port.
          startupProbe:
            httpGet: {path: /metrics, port: metrics}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /metrics, port: metrics}
          livenessProbe:
            httpGet: {path: /metrics, port: metrics}
            timeoutSeconds: 5
          resources: {{ toJson .Values.learner.resources }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: scratch, mountPath: /tmp}
            - {name: secret, mountPath: /secret, readOnly: true}
      volumes:
        - {name: scratch, emptyDir: {}}
        - name: secret
          secret:
            secretName: {{ include "fitgrad.secret" . }}
            defaultMode: 0440
            items: [{key: credentials.toml, path: credentials.toml}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        storageClassName: {{ toJson .Values.learner.storageClassName }}
        resources:
          requests: {storage: {{ quote $storage }}}
