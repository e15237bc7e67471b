go: {/sweeper: examples/sweeper}
entrypoint: [/sweeper]
