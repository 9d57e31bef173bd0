# A learner, its actors, Prometheus and Grafana. docs/cluster.md lists the settings.
x-fitgrad: &fitgrad
  image: ${FITGRAD_IMAGE:-fitgrad:local}
  pull_policy: never
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  restart: on-failure

services:
  learner:
    <<: *fitgrad
    build:
      context: ..
      dockerfile: deploy/${DOCKERFILE:-Dockerfile}
      args:
        BUILDER_IMAGE: ${BUILDER_IMAGE:-rust:1.95-bookworm}
        BASE_IMAGE: ${BASE_IMAGE:-debian:bookworm-slim}
        PYTHON_IMAGE: ${PYTHON_IMAGE:-python:3.12-slim-bookworm}
        PACKAGES: ${PACKAGES:-}
    command: >-
      learner --out /data/run --resume --linger --checkpoint-every 5 --join /join/join.toml
      --listen 0.0.0.0:7700 --advertise learner --metrics 0.0.0.0:9700 --parallel ${ACTORS:-2}
      ${FITGRAD_OPTIONS:---env FrozenLake8x8-v1 --utility entropy --steps 2e10}
    volumes: [data:/data, join:/join]

  actor:
    <<: *fitgrad
    command: actor --join /join/join.toml
    volumes: [join:/join:ro]
    depends_on: [learner]
    deploy:
      replicas: ${ACTORS:-2}

  prometheus:
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    command: --config.file=/etc/prometheus/prometheus.yml --storage.tsdb.path=/prometheus
    restart: unless-stopped
    volumes: [./prometheus:/etc/prometheus:ro, metrics:/prometheus]
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]

  grafana:
    image: ${GRAFANA_IMAGE:-grafana/grafana:12.1.0}
    restart: unless-stopped
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fitgrad.json
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/fitgrad.json:/etc/grafana/dashboards/fitgrad.json:ro
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    depends_on: [prometheus]

volumes:
  data:
  join:
  metrics:
