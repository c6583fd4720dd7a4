name: tenuto-mongodb

services:
  tenuto:
    extends: {file: parts/tenuto.yml, service: tenuto}
    environment:
      TENUTO_STORE: mongodb://mongodb/tenuto?replicaSet=rs0
    depends_on:
      mongodb: {condition: service_healthy}

  mongodb:
    image: mongo:8.0
    command: [mongod, --replSet, rs0, --bind_ip_all]
    ports: [127.0.0.1:27017:27017]
    volumes: [mongodb:/data/db]
    healthcheck:
      # Transactions need a replica set, which the first check makes of this one member.
      test:
        - CMD
        - mongosh
        - --quiet
        - --eval
        - >-
          const hello = db.hello();
          if (!hello.setName) rs.initiate({_id: 'rs0', members: [{_id: 0, host: 'mongodb:27017'}]});
          quit(hello.isWritablePrimary ? 0 : 1)
      interval: 5s
      start_period: 1m

volumes:
  data:
  mongodb:
