name: kind
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  e2e:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        kubernetes: ["1.30", "1.34"]
    steps:
    - uses: actions/checkout@v4
    - uses: actions/setup-go@v5
      with:
        go-version-file: go.mod
    - run: sudo apt-get update && sudo apt-get install -y debian-archive-keyring debootstrap
    - run: make e2e-kind
      env:
        K8S_VERSION: ${{ matrix.kubernetes }}
