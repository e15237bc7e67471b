SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DEFAULT_GOAL := help
.NOTPARALLEL:
MAKEFLAGS += --no-print-directory

# One flavour for every build, so that Go compiles the Kubernetes libraries only once.
export CGO_ENABLED := 0

RUN ?= .
PKG ?= ./e2e
PARALLEL ?= 4
LANGUAGE_IMAGES := java-operator ruby-operator
RELEASED_IMAGES := released-manager released-proxy
RELEASES ?= $(notdir $(wildcard internal/released/testdata/*))
IMAGES ?= $(filter-out $(LANGUAGE_IMAGES) $(RELEASED_IMAGES) prometheus,$(basename $(notdir $(wildcard hack/images/*.yaml))))
TAG ?= $(shell git describe --tags --always --dirty 2>/dev/null)
SOAK ?= 2m
ARCHS ?= amd64,arm64
VULNDB ?= https://vuln.go.dev

# E2E_KUBECONFIG points the e2e tests at a cluster of your own, with the mesh and the images already in it.
ifdef E2E_KUBECONFIG
E2E_TEST = KUBECONFIG='$(abspath $(E2E_KUBECONFIG))' go test
else
E2E_TEST = go test -exec "'$(CURDIR)/hack/cluster' run"
E2E_SETUP := deploy images
endif
TAGS ?= e2e
E2E_TEST += -tags $(TAGS) -count 1 -v -parallel $(PARALLEL)

.PHONY: help demo cluster deploy images down test unit race e2e e2e-run e2e-kind e2e-languages e2e-upgrade e2e-suggest e2e-holds e2e-rollouts chaos simulate bench lint verify govulncheck generate release

help: ## List the targets; docs/development.md lists the variables
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  %-14s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

demo: ## Shard an unmodified operator on a local cluster
	@hack/demo

cluster: ## Start the local cluster (K8S_VERSION=1.30 for the oldest supported)
	@hack/cluster up

deploy: cluster ## Build the mesh and install it into the local cluster
	@hack/deploy

images: cluster ## Build and load the tests' images (IMAGES="NAME ..." for some)
	@hack/image load $(IMAGES)

down: ## Stop the local cluster and delete its data
	@hack/cluster down

test: unit e2e race ## Run all tests, after fetching what they need

unit: ## Run the unit and integration tests
	@hack/tool etcd >/dev/null && hack/tool kube-apiserver >/dev/null
	go test -p 3 -timeout 15m ./...
	go -C hack test -count 1 -timeout 30m ./...

# The race detector needs cgo, and so a build of its own. The planner's simulation has one goroutine, so a few schedules do.
# The tests in TOO_LONG_TO_RACE spend minutes under it on one goroutine's work; `unit` runs them.
TOO_LONG_TO_RACE := TestTheOverlayIsBounded|TestLoopsAndFightsAreFoundAndClear|TestOrdinaryWorkIsNoFinding
race: ## Run the unit and integration tests under the race detector
	CGO_ENABLED=1 go test -race -p 3 -timeout 20m -run '$(RUN)' -skip '^($(TOO_LONG_TO_RACE))$$' $$(go list ./... | grep -v '/plan$$')
	CGO_ENABLED=1 go test -race -timeout 20m -run '^TestSimulated' ./manager/internal/plan -schedules 40

simulate: ## Run 100,000 schedules of the planner's simulation
	go test -timeout 2h -run '^TestSimulated' ./manager/internal/plan -schedules 80000

e2e: $(E2E_SETUP) e2e-run ## Deploy, then run the end-to-end tests (RUN=TestName for some)

# A failure's message is repeated at the end, since the dumps and the other tests' output bury it. testify indents it by a tab.
e2e-run: ## Run the end-to-end tests against what is deployed
	@mkdir -p .build
	$(E2E_TEST) -timeout 40m -run '$(RUN)' $(PKG) | tee .build/e2e.log || { grep $$'^ *\t' .build/e2e.log; exit 1; }

e2e-kind: ## Run the end-to-end tests on kind
	CLUSTER_PROVIDER=kind $(MAKE) e2e

e2e-languages: ## Run the Java and Ruby operators (needs javac and micromamba)
	$(MAKE) e2e IMAGES='$(LANGUAGE_IMAGES)' TAGS=e2e,slow RUN='^Test(Java|Ruby)Operator'

e2e-upgrade: ## Upgrade a running mesh from each of RELEASES, by manifest, by CLI and by Helm
	for commit in $(RELEASES); do RELEASE=$$commit $(MAKE) e2e IMAGES='$(RELEASED_IMAGES)' TAGS=e2e,slow RUN='^TestUpgrade'; done

e2e-suggest: ## Run suggest on operators of many habits
	$(MAKE) e2e TAGS=e2e,slow RUN=Suggest

e2e-holds: ## Upgrade 20 owners under a hold in each way, and hold 5,000
	$(MAKE) e2e TAGS=e2e,slow RUN='^TestManyHolds'

e2e-rollouts: ## Check rollouts against a real Prometheus, and roll 20 good revisions out under conflicts
	$(MAKE) e2e IMAGES=prometheus TAGS=e2e,slow RUN='^Test(Prometheus|GoodRevisions)'

chaos: TAGS = e2e,slow
chaos: $(E2E_SETUP) ## Run the chaos test (CHAOS_SEED=N repeats a schedule)
	CHAOS_ROUNDS=$${CHAOS_ROUNDS:-10} CHAOS_SEED=$${CHAOS_SEED:-$$RANDOM} $(E2E_TEST) -timeout 3h -run '^TestChaos$$' $(PKG)

bench: $(E2E_SETUP) ## Run the benchmarks and print the table (RUN=BenchmarkName for some)
	@mkdir -p .build
	go test -p 1 -run '^$$' -bench '$(RUN)' ./proxy/internal/... ./manager/internal/plan | tee .build/bench.txt
	go test -timeout 1h -run '^$$' -bench '$(RUN)' -benchtime 1x ./proxy -soak $(SOAK) | tee -a .build/bench.txt
	$(E2E_TEST) -timeout 2h -run '^$$' -bench '$(RUN)' -benchtime 1x $(PKG) | tee -a .build/bench.txt
	@go -C hack run ./cmd/benchreport -chart ../.build/bench.svg <.build/bench.txt

# The cache holds the paths of files, so with that of another checkout, golangci-lint would miss its exclusions.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/.build/lint-cache
lint: ## Run go vet, golangci-lint and actionlint
	go vet -tags e2e,slow ./...
	"$$(hack/tool golangci-lint)" run
	lint=$$(hack/tool golangci-lint) && cd hack && "$$lint" run
	"$$(hack/tool actionlint)" .github/workflows/*.yml

verify: ## Fail if generated files or go.mod are out of date
	hack/generate --verify
	go mod tidy -diff

govulncheck: ## Look for known vulnerabilities that our code can reach
	"$$(hack/tool govulncheck)" -db '$(VULNDB)' ./...

generate: ## Regenerate deep copies, CRDs and manifests/install.yaml
	hack/generate

release: ## Push the images to REGISTRY=host/path and write the manifest, chart and CLI to dist/
	@hack/release '$(REGISTRY)' '$(TAG)' '$(ARCHS)'
