# The set-ups extend these. Each declares the volume `data`.
services:
  unpublished:
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
    environment:
      TENUTO_CONFIG: /etc/tenuto/server.yaml
    volumes:
      - data:/data
      # The whole folder, since a mounted file misses the edits of an editor that replaces it.
      - ../config:/etc/tenuto:ro
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    restart: on-failure
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8088/ready')"]
      interval: 10s
      start_period: 60s

  tenuto:
    extends: unpublished
    ports:
      - 127.0.0.1:7833:7833 # gRPC
      - 127.0.0.1:7933:7933 # TChannel
      - 127.0.0.1:8000:8000 # Metrics
      - 127.0.0.1:8088:8088 # The web UI and the HTTP API
