# Cassandra, with all of the server's settings in a file for you to edit.
name: tenuto-custom-config
include: [parts/cassandra.yml]

services:
  tenuto:
    extends: {file: parts/tenuto.yml, service: tenuto}
    environment:
      TENUTO_CONFIG: /etc/tenuto/custom-config.yaml
    depends_on:
      cassandra: {condition: service_healthy}

volumes:
  data:
