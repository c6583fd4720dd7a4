services:
  cassandra:
    image: cassandra:5.0
    # By default it acknowledges writes before they are on disk, and no variable changes that.
    command:
      - bash
      - -c
      - >-
        sed -i -e 's/^commitlog_sync: .*/commitlog_sync: batch/' -e '/^commitlog_sync_period/d'
        /etc/cassandra/cassandra.yaml && exec docker-entrypoint.sh cassandra -f
    environment:
      MAX_HEAP_SIZE: 1G
      HEAP_NEWSIZE: 256M
    ports: [127.0.0.1:9042:9042]
    volumes: [cassandra:/var/lib/cassandra]
    healthcheck:
      test: [CMD, cqlsh, -e, DESCRIBE KEYSPACES]
      interval: 10s
      start_period: 3m

volumes:
  cassandra:
