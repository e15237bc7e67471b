go: {/pause: hack/cmd/pause}
entrypoint: [/pause]
