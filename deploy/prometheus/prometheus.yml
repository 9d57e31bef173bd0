global:
  scrape_interval: 2s
  evaluation_interval: 10s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: fitgrad
    static_configs:
      - targets: [learner:9700]
