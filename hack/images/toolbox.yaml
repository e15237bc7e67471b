# For tests that need a shell, curl or Python inside a pod.
debs: [dash, coreutils, curl, python3]
links: {/bin/sh: dash}
entrypoint: [sleep, infinity]
