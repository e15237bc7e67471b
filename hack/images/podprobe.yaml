go: {/podprobe: e2e/podprobe}
entrypoint: [/podprobe]
