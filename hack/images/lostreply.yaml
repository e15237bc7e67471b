go: {/lostreply: examples/lostreply}
entrypoint: [/lostreply]
