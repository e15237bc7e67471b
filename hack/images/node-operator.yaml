prepare: |
  command -v npm >/dev/null || { echo "the Node example's image needs npm on PATH" >&2; exit 1; }
  mkdir -p .build/node-operator && cd .build/node-operator
  if ! cmp -s ../../examples/node/package-lock.json installed.json; then
    cp ../../examples/node/package{,-lock}.json .
    npm ci --ignore-scripts --no-audit --no-fund >&2
    find node_modules \( -name '*.map' -o -name '*.ts' \) -type f -delete
    cp package-lock.json installed.json
  fi
debs: [nodejs]
files:
  /app/main.js: examples/node/main.js
  /app/package.json: examples/node/package.json
  /app/node_modules: .build/node-operator/node_modules
entrypoint: [/usr/bin/node, /app/main.js]
