name: tenuto-postgres
include: [parts/postgres.yml]

services:
  tenuto:
    extends: {file: parts/tenuto.yml, service: tenuto}
    environment:
      TENUTO_STORE: postgresql://tenuto:tenuto@postgres/tenuto
    depends_on:
      postgres: {condition: service_healthy}

volumes:
  data:
