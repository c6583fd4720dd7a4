services:
  postgres:
    image: postgres:18
    environment:
      POSTGRES_DB: tenuto
      POSTGRES_USER: tenuto
      POSTGRES_PASSWORD: tenuto
    ports: [127.0.0.1:5432:5432]
    volumes: [postgres:/var/lib/postgresql]
    healthcheck:
      # Over TCP, on which the server that sets the database up does not listen.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=tenuto]
      interval: 5s
      start_period: 1m

volumes:
  postgres:
