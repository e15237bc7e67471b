go: {/widget: examples/widget}
entrypoint: [/widget]
