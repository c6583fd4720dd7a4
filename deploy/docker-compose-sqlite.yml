# One container, with its store in the volume.
name: tenuto-sqlite

services:
  tenuto:
    extends: {file: parts/tenuto.yml, service: tenuto}

volumes:
  data:
