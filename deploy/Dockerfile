# From the repository's root: docker build -f deploy/Dockerfile -t enginewatch:local .
FROM python:3.15-slim AS build
COPY . /source
RUN python -m venv /opt/enginewatch \
 && /opt/enginewatch/bin/pip install --no-cache-dir --constraint /source/constraints.txt /source

FROM python:3.15-slim
RUN groupadd --gid 10001 enginewatch \
 && useradd --uid 10001 --gid 10001 --no-create-home --home-dir /var/lib/enginewatch enginewatch \
 && install -d -o 10001 -g 10001 /var/lib/enginewatch /var/cache/enginewatch
COPY --from=build /opt/enginewatch /opt/enginewatch
ENV PATH=/opt/enginewatch/bin:$PATH \
    XDG_CACHE_HOME=/var/cache/enginewatch \
    ENGINEWATCH_WORKER_DATA=/var/lib/enginewatch \
    ENGINEWATCH_WORKER_HOST=0.0.0.0 \
    ENGINEWATCH_WORKER_LOG_FORMAT=json
# A numeric UID, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
WORKDIR /var/lib/enginewatch
# Compiles the kernels, which would otherwise add a minute to each container's start-up.
RUN python -m enginewatch.agent.wiring
EXPOSE 6066
ENTRYPOINT ["enginewatch"]
CMD ["run"]
