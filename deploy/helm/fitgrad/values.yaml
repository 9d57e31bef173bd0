# An image built from deploy/Dockerfile, in a registry that the cluster can reach.
image: fitgrad:local
imagePullSecrets: []

# The options of `fitgrad learner`, by their names in run.toml.
options:
  env: FrozenLake8x8-v1
  utility: entropy
  steps: "2e10"

# The files that `fitgrad credentials --advertise RELEASE-learner:7700` writes: give them with --set-file,
# or name a Secret that holds them as credentials.toml and join.toml.
secret:
  name: ""
  credentials: ""
  join: ""

learner:
  storage: 1Gi
  storageClassName: null
  resources:
    requests: {cpu: "1", memory: 512Mi}

actors:
  replicas: 4
  resources:
    requests: {cpu: "1", memory: 128Mi}

# The learner's pod always has prometheus.io annotations. This adds a ServiceMonitor for the Prometheus Operator.
serviceMonitor: false
