# An earlier release, for the upgrade test.
prepare: hack/released
go: {/ctrlmesh-manager: .build/released/cmd/ctrlmesh-manager}
entrypoint: [/ctrlmesh-manager]
