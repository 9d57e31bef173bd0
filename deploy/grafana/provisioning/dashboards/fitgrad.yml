apiVersion: 1
providers:
  - name: fitgrad
    type: file
    options: {path: /etc/grafana/dashboards}
