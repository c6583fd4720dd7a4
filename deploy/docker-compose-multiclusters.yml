# Two clusters that replicate to each other, each on a keyspace of one Cassandra.
name: tenuto-multiclusters
include: [parts/cassandra.yml]

x-clusters: &clusters
  TENUTO_CLUSTERS: /etc/tenuto/clusters.yaml
  TENUTO_CLUSTER_SECRET: ${TENUTO_CLUSTER_SECRET:-only-for-trying-it-out}

services:
  tenuto:
    extends: {file: parts/on-cassandra.yml, service: tenuto}
    environment:
      <<: *clusters
      TENUTO_CLUSTER: cluster0

  tenuto-secondary:
    extends: {file: parts/tenuto.yml, service: unpublished}
    environment:
      <<: *clusters
      TENUTO_CLUSTER: cluster1
      TENUTO_STORE: cassandra://cassandra/tenuto_secondary?replication_factor=1
    ports:
      - 127.0.0.1:7843:7833
      - 127.0.0.1:7943:7933
      - 127.0.0.1:8089:8088
    volumes: [secondary:/data]
    depends_on:
      cassandra: {condition: service_healthy}

volumes:
  data:
  secondary:
