# An image built from deploy/Dockerfile or deploy/Dockerfile.python, in a registry that the cluster can reach.
image: fitgrad:local
imagePullSecrets: []

# The options of `fitgrad learner`, by their names in run.toml. A list repeats one, and so does a map: `limit: {cost: 0.1}`.
# `parallel` follows actors.replicas unless it is here. With none at all, a demonstration runs.
options: {}

# The files that `fitgrad credentials --advertise RELEASE-learner:7700` writes: give them with --set-file,
# or name a Secret that holds them as credentials.toml and join.toml.
secret:
  name: ""
  credentials: ""
  join: ""

# The replay takes 1,024 MiB, or 40% of a memory limit. The volume holds that of two checkpoints, and the journal.
learner:
  storage: 4Gi
  storageClassName: null
  resources:
    requests: {cpu: "1", memory: 2560Mi}

actors:
  replicas: 4
  resources:
    requests: {cpu: "1", memory: 128Mi}

# The learner's pod always has prometheus.io annotations. This adds a ServiceMonitor for the Prometheus Operator.
serviceMonitor: false
