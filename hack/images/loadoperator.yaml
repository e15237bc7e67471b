go: {/loadoperator: e2e/loadoperator}
entrypoint: [/loadoperator]
