# Cassandra, with Unleash for the dynamic configuration. Sign in to it as admin, with unleash4all.
name: tenuto-unleash
include: [parts/cassandra.yml, parts/postgres.yml]

x-token: &token default:development.only-for-trying-it-out

services:
  tenuto:
    extends: {file: parts/on-cassandra.yml, service: tenuto}
    environment:
      TENUTO_DYNAMIC_CONFIG_UNLEASH_URL: http://unleash:4242/api
      TENUTO_DYNAMIC_CONFIG_UNLEASH_API_TOKEN: *token
    depends_on:
      unleash: {condition: service_healthy}

  unleash:
    image: unleashorg/unleash-server:8.2.0
    environment:
      DATABASE_URL: postgres://tenuto:tenuto@postgres/tenuto
      DATABASE_SSL: "false"
      INIT_BACKEND_API_TOKENS: *token
      CHECK_VERSION: "false"
      SEND_TELEMETRY: "false"
    ports: [127.0.0.1:4242:4242]
    healthcheck:
      test: [CMD, node, -e, "fetch('http://127.0.0.1:4242/health').then(r => process.exit(+!r.ok))"]
      interval: 5s
      start_period: 2m
    depends_on:
      postgres: {condition: service_healthy}

volumes:
  data:
