# A set-up extends this with its image, and declares the volume `elasticsearch`.
services:
  elasticsearch:
    environment:
      discovery.type: single-node
      ES_JAVA_OPTS: -Xms512m -Xmx512m
    ports: [127.0.0.1:9200:9200]
    volumes: [elasticsearch:/usr/share/elasticsearch/data]
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:9200/_cluster/health?wait_for_status=yellow"]
      interval: 10s
      start_period: 2m
