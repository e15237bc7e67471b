go: {/ctrlmesh-manager: cmd/ctrlmesh-manager}
entrypoint: [/ctrlmesh-manager]
