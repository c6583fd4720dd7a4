# From the top of the repository: docker build -f deploy/Dockerfile -t tenuto .
# Cassandra's driver has no wheel for Python 3.15.
FROM python:3.14-slim

ARG EXTRAS=auth,blobs,cassandra,encryption,mongodb,mysql,postgresql,search-index,tracing,unleash
RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir --root-user-action=ignore "/source[$EXTRAS]" \
    && useradd --uid 10001 --user-group --home-dir /data tenuto \
    && install -d -o tenuto -g tenuto /data

USER 10001:10001
# The default store, sqlite:///tenuto.db, is in here.
WORKDIR /data
VOLUME /data

# On this address the server starts only with authorization, or with --insecure.
ENV TENUTO_LISTEN_HOST=0.0.0.0
EXPOSE 7833 7933 8088
ENTRYPOINT ["tenuto"]
CMD ["server"]
