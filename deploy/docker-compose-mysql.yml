name: tenuto-mysql

services:
  tenuto:
    extends: {file: parts/tenuto.yml, service: tenuto}
    environment:
      TENUTO_STORE: mysql://tenuto:tenuto@mysql/tenuto
    depends_on:
      mysql: {condition: service_healthy}

  mysql:
    image: mysql:9.7
    environment:
      MYSQL_DATABASE: tenuto
      MYSQL_USER: tenuto
      MYSQL_PASSWORD: tenuto
      MYSQL_RANDOM_ROOT_PASSWORD: "yes"
    ports: [127.0.0.1:3306:3306]
    volumes: [mysql:/var/lib/mysql]
    healthcheck:
      # Over TCP, on which the server that sets the database up does not listen.
      test: [CMD, mysqladmin, ping, --host=127.0.0.1, --user=tenuto, --password=tenuto]
      interval: 5s
      start_period: 2m

volumes:
  data:
  mysql:
