# The manager's and the proxy's images. The build context is a folder with the two programs, built for Linux:
#
#   CGO_ENABLED=0 GOOS=linux go build -o .build/docker/ ./cmd/ctrlmesh-manager ./cmd/ctrlmesh-proxy
#   docker build --file Dockerfile --target manager --tag NAME .build/docker
#   docker build --file Dockerfile --target proxy --tag NAME .build/docker

FROM debian:bookworm-slim AS base
# The init container needs iptables. The CAs are for the sidecar's outbound calls and for the manager's to Prometheus.
RUN apt-get update && apt-get install --yes --no-install-recommends iptables ca-certificates && rm -rf /var/lib/apt/lists/*

FROM scratch AS manager
COPY --from=base /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --chown=65532:65532 ctrlmesh-manager /
USER 65532:65532
ENTRYPOINT ["/ctrlmesh-manager"]

FROM base AS proxy
COPY ctrlmesh-proxy /
# A pod may run it as any user, whatever the builder's umask was.
RUN chmod 755 /ctrlmesh-proxy
USER 65532:65532
ENTRYPOINT ["/ctrlmesh-proxy"]
