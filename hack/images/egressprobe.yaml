go: {/egressprobe: e2e/egressprobe}
entrypoint: [/egressprobe]
