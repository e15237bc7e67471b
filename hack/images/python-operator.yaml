debs: [python3-kubernetes]
files: {/app/main.py: examples/python/main.py}
entrypoint: [/usr/bin/python3, /app/main.py]
