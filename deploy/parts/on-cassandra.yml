# The server as most set-ups have it. They include cassandra.yml.
services:
  tenuto:
    extends: {file: tenuto.yml, service: tenuto}
    environment:
      TENUTO_STORE: cassandra://cassandra/tenuto?replication_factor=1
    depends_on:
      cassandra: {condition: service_healthy}
