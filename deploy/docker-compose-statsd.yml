# Cassandra, with statsd and Graphite.
name: tenuto-statsd
include: [parts/cassandra.yml]

services:
  tenuto:
    extends: {file: parts/on-cassandra.yml, service: tenuto}
    environment:
      TENUTO_METRICS_STATSD_HOST_PORT: statsd:8125
    depends_on:
      statsd: {condition: service_started}

  statsd:
    image: graphiteapp/graphite-statsd:1.1.10-5
    ports:
      - 127.0.0.1:8080:80 # Graphite
      - 127.0.0.1:8125:8125/udp

volumes:
  data:
