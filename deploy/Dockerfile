# From the top of the repository: docker build -f deploy/Dockerfile -t streamd .
FROM python:3.13-slim AS base

# numba keys its cache by processor, so kernels compiled for the builder's would be of no use on any other.
ARG CPU=generic
ENV NUMBA_CPU_NAME=$CPU \
    NUMBA_CPU_FEATURES="" \
    NUMBA_CACHE_DIR=/tmp/kernels \
    PATH=/opt/streamd/bin:$PATH


FROM base AS build
WORKDIR /source
COPY pyproject.toml README.md deploy/kernels.yaml ./
COPY streamd streamd
RUN python -m venv /opt/streamd && pip install --no-cache-dir '.[avro,otlp,protobuf]'
RUN NUMBA_CACHE_DIR=/opt/streamd/kernels streamd compile kernels.yaml


FROM base
RUN useradd --uid 10001 --create-home --home-dir /var/lib/streamd streamd
COPY --from=build /opt/streamd /opt/streamd
COPY deploy/entrypoint.sh /opt/streamd/
USER 10001
WORKDIR /var/lib/streamd
EXPOSE 8700
ENTRYPOINT ["/opt/streamd/entrypoint.sh"]
CMD ["run", "/etc/streamd/streamd.yaml"]
