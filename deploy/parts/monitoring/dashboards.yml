apiVersion: 1
providers:
  - {name: Tenuto, type: file, options: {path: /etc/grafana/dashboards}}
