# Publishes a tag. The repository needs the variable REGISTRY, as host/path. For a registry other than GitHub's own, it
# also needs the variable REGISTRY_USER and the secret REGISTRY_PASSWORD.
name: release
on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]
permissions:
  contents: write
  packages: write
jobs:
  release:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      REGISTRY: ${{ vars.REGISTRY }}
      TAG: ${{ github.ref_name }}
    steps:
    - uses: actions/checkout@v4
    - uses: actions/setup-go@v5
      with:
        go-version-file: go.mod
    - run: sudo apt-get update && sudo apt-get install -y debian-archive-keyring debootstrap
    - name: Log in to the registry
      env:
        REGISTRY_USER: ${{ vars.REGISTRY_USER || github.actor }}
        REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
      run: |
        : "${REGISTRY:?set the repository variable REGISTRY}"
        docker login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
    - run: make verify release
    - name: Push the chart
      run: |
        "$(hack/tool helm)" push --registry-config ~/.docker/config.json dist/ctrlmesh-*.tgz "oci://$REGISTRY/charts"
    - name: Publish the files
      env:
        GH_TOKEN: ${{ github.token }}
      # As in semantic versioning, a tag with a hyphen, such as v1.2.0-rc.1, is a prerelease.
      run: gh release create "$TAG" --verify-tag --generate-notes --prerelease=${{ contains(github.ref_name, '-') }} dist/*
