go: {/quirks: e2e/quirks}
entrypoint: [/quirks]
