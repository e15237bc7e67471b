version: "2"
run:
  build-tags: [e2e, slow]
  timeout: 20m
linters:
  default: standard
  enable: [copyloopvar, durationcheck, errorlint, gocheckcompilerdirectives, unconvert, usestdlibvars, wastedassign]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
