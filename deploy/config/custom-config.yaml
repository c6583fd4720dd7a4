# docs/configuration.md has every key. Restart the server after an edit.
store: cassandra://cassandra/tenuto?replication_factor=1
archive: [/data/archive]
listen:
  port: 7833
  insecure: true # Its ports are published on loopback only.
ui:
  port: 8088
  hosts: [tenuto]
metrics:
  prometheus:
    listenAddress: 0.0.0.0:8000
dynamicConfig:
  file: /etc/tenuto/dynamic.yaml
  pollInterval: 10s
log:
  level: info
  format: text
