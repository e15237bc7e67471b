go: {/ctrlmesh-manager: cmd/ctrlmesh-manager}
entrypoint: [/ctrlmesh-manager]
# For a Prometheus behind HTTPS.
publicCAs: true
