go: {/copier: examples/copier}
entrypoint: [/copier]
