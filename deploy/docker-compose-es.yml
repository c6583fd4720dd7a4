# Cassandra, with Elasticsearch 6 as its search index.
name: tenuto-es
include: [parts/cassandra.yml]

services:
  tenuto:
    extends: {file: parts/on-cassandra.yml, service: tenuto}
    environment:
      TENUTO_SEARCH_INDEX: http://elasticsearch:9200
    depends_on:
      elasticsearch: {condition: service_healthy}

  elasticsearch:
    extends: {file: parts/elasticsearch.yml, service: elasticsearch}
    image: docker.elastic.co/elasticsearch/elasticsearch-oss:6.8.23

volumes:
  data:
  elasticsearch:
