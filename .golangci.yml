version: "2"
run:
  build-tags: [e2e, slow]
  timeout: 20m
linters:
  default: standard
  enable: [copyloopvar, durationcheck, errorlint, forbidigo, gocheckcompilerdirectives, gocognit, lll, nestif, unconvert, usestdlibvars, wastedassign]
  settings:
    lll: {line-length: 180, tab-width: 1}
    gocognit: {min-complexity: 30}
    nestif: {min-complexity: 5}
    forbidigo:
      analyze-types: true
      forbid:
      - pattern: ^(model\.Member|ledger\.Pod)\.(Wait|Evict|Leaving|Unknown|Admitted|Displaced)$
        msg: ask or tell model.Member through its methods
  exclusions:
    rules:
    - {linters: [forbidigo], path: (plan/model/member|internal/state/state|internal/ledger/.*|_test)\.go$}
    # A table of cases, or a script of steps, reads best unbroken.
    - {linters: [gocognit, lll], path: _test\.go$}
    - {linters: [lll], source: '^\s*// \+kubebuilder'}
formatters:
  enable: [gofmt, gci]
  settings:
    gci: {sections: [standard, default, prefix(ctrlmesh.dev)]}
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
