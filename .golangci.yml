version: "2"
run:
  build-tags: [e2e]
  timeout: 20m
linters:
  default: standard
  enable: [copyloopvar, durationcheck, errorlint, gocheckcompilerdirectives, nolintlint, unconvert, usestdlibvars, wastedassign]
  settings:
    nolintlint:
      allow-unused: true # whether a directive counts as used depends on the lint cache
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
