# Cassandra, with Prometheus and Grafana.
name: tenuto-cassandra
include: [parts/cassandra.yml]

services:
  tenuto:
    extends: {file: parts/on-cassandra.yml, service: tenuto}

  prometheus:
    image: prom/prometheus:v3.16.0
    ports: [127.0.0.1:9090:9090]
    volumes:
      - ./parts/monitoring/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus:/etc/prometheus/rules:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:13.2.6
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
    ports: [127.0.0.1:3000:3000]
    volumes:
      - ./parts/monitoring/datasources.yml:/etc/grafana/provisioning/datasources/tenuto.yml:ro
      - ./parts/monitoring/dashboards.yml:/etc/grafana/provisioning/dashboards/tenuto.yml:ro
      - ./grafana:/etc/grafana/dashboards:ro
    depends_on: [prometheus]

volumes:
  data:
  prometheus:
