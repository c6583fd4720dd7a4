# What the set-ups share. Each adds its store by a variable. docs/configuration.md has every key.
listen:
  insecure: true # Its ports are published on loopback only.
ui:
  port: 8088
  hosts: [tenuto, tenuto-secondary]
metrics:
  prometheus:
    listenAddress: 0.0.0.0:8000
dynamicConfig:
  file: /etc/tenuto/dynamic.yaml
