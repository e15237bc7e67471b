debs: [--alone, prometheus, libc6]
entrypoint: [/usr/bin/prometheus]
