# Each target does its own set-up. docs/development.md has the details.

MATRIX ?= 1.30.3 1.32.3 1.33.4 1.34.3
IMAGE ?= sidecar-hpa:0.1.0
CONTAINER_TOOL ?= docker

# Settings reach the shell as variables, so that spaces and quotes in them stay text.
export MATRIX IMAGE

tool = "$$(cargo run --quiet --locked --example tool -- $(1))"

.PHONY: help build test test-matrix lint demo bench bench-audit bench-quality bench-rename bench-report bench-sizing bench-twins generate image

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-14s %s\n", $$1, $$2 }' Makefile

build: ## Build target/debug/sidecar-hpa
	cargo build --locked

test: build ## Run every test; FILTER=text runs those with it in their name
	cargo test --locked --no-fail-fast -- $${FILTER:+"$$FILTER"}

test-matrix: build ## Run the tests that depend on the Kubernetes version on each of MATRIX
	LAB_VERSIONS="$$MATRIX" cargo test --locked --test e2e -- "$${FILTER:-@}"

lint: ## Check formatting, Clippy, licences, banned crates, shell scripts and workflows
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	$(call tool,cargo-deny) --locked check --hide-inclusion-graph licenses bans
	$(call tool,shellcheck) .ci/run
	$(call tool,actionlint) -shellcheck $(call tool,shellcheck)

demo: build ## Watch a dead HPA being mended; KEEP=1 leaves the cluster up, TRACE=FILE replays a recording
	@cargo run --quiet --locked --example demo -- $${KEEP:+--keep} $${TRACE:+--trace "$$TRACE"}

bench: ## Measure the operator's cost on 1,000 workloads; SCENARIO=footprint|churn|failover|scaling
	cargo build --locked --release
	cargo bench --locked --bench fleet -- $${SCENARIO:+"$$SCENARIO"}

bench-audit: ## Time audit on files and against kubectl; SCENARIO=files|live
	cargo build --locked --release
	cargo bench --locked --bench audit -- $${SCENARIO:+"$$SCENARIO"}

bench-rename: ## Compare a rename with and without the operator, and time it
	cargo build --locked --release
	cargo bench --locked --bench rename

bench-report: ## Time a fleet's report from Prometheus; BASELINE=FILE is an older binary
	cargo build --locked --release
	cargo bench --locked --bench report

bench-sizing: ## Score sidecar sizes on a week that they have not seen; TRACES=DIR holds the recordings
	cargo bench --locked --profile simulation --bench sizing

bench-twins: ## Compare the operator with an untouched twin; SEED=n replays one scenario
	cargo bench --locked --profile simulation --bench twins -- $${SEED:+--seed "$$SEED"}

bench-quality: ## Score the decision against other rules; TRACES=DIR holds the recordings
	cargo bench --locked --profile simulation --bench quality

generate: build ## Rewrite the CRD and the manifests in config from their sources
	cargo run --quiet --locked --example generate

image: ## Build the container image IMAGE
	$(CONTAINER_TOOL) build --tag "$$IMAGE" .
