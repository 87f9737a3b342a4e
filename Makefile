LINT_VERSION := v2.15.0
DYNOXIDE_VERSION := 3.2.0
LINT := $(or $(shell command -v golangci-lint),bin/golangci-lint)
SERVERS := integration/servers/node_modules/.package-lock.json

# Only test-aws may look for an instance's role, so it keeps the caller's setting, which the next line replaces.
test-aws: export AWS_EC2_METADATA_DISABLED := $(AWS_EC2_METADATA_DISABLED)
export AWS_EC2_METADATA_DISABLED := true

.PHONY: test test-aws lint soak mutants fuzz bench interop interop-dynoxide interop-java bench-interop

export SHARDLEASE_REQUIRE_SERVERS := 1

# On fake time, Go 1.26's race detector crashes if two threads fire timers at once: hence -cpu 1.
# The real processes have the machine to themselves. Most of their tests only wait for leases.
test: $(SERVERS)
	go test -race -count=1 -cpu 1 $$(go list ./... | grep -v '/integration$$')
	go test -race -count=1 -parallel 4 ./integration

# This costs money: see docs/testing.md. The opt-in counts only on the command line, not from the environment.
test-aws:
ifeq ($(origin CREATE_RESOURCES) $(CREATE_RESOURCES),command line yes)
	go test ./integration/account -run '^TestAccount$$' -v -timeout 30m -create-resources
else
	$(error refused: this test creates tables and a stream in your AWS account, which cost money. \
		To allow that, run: make test-aws CREATE_RESOURCES=yes)
endif

# With these settings, the test of installing can use what this compiles.
lint: export GOFLAGS := -trimpath
lint: export CGO_ENABLED := 0
lint: $(LINT)
	go vet -tags bench,interop ./...
	$(LINT) run ./...

# SEED is the first of RUNS seeds, which are split between two processes.
SEED ?= 1
RUNS ?= 20000
soak:
	go test -c -o bin/sim.test ./internal/sim
	for half in 0 1; do echo $$(( $(SEED) + half * $(RUNS) / 2 )); done | GOMAXPROCS=1 \
		xargs -P 2 -n 1 bin/sim.test -test.run 'Simulation$$|Consumers$$' -test.timeout 0 -runs $$(( $(RUNS) / 2 )) -seed

mutants:
	go test ./internal/sim -v -timeout 0 -run TestMutants -mutants

fuzz:
	go test ./internal/layout -run xxx -fuzz FuzzDecode -fuzztime 1m
	go test ./consumer/kinesis -run xxx -fuzz FuzzUnpack -fuzztime 1m
	go test ./consumer/kafka -run xxx -fuzz FuzzDecode -fuzztime 1m

BENCH := go test -tags bench -count 1 -timeout 0
bench: $(SERVERS)
	cd integration && $(BENCH) -run '^TestBench'
	cd integration && $(BENCH) -run '^TestIdleWorker'
	cd internal/bench && GOGC=200 $(BENCH)

interop: interop-dynoxide interop-java

# This needs Rust. It runs every package that has a test on a DynamoDB server, one at a time since they share it.
DYNAMODB_PACKAGES = $(sort $(dir $(shell grep -rlE --include '*_test.go' 'testserver\.DynamoDB(WithTransactions)?\b' .)))
interop-dynoxide: $(SERVERS) bin/dynoxide
	go run ./integration/dynoxide bin/dynoxide go test -count 1 -timeout 30m -p 1 -parallel 4 $(TESTFLAGS) $(DYNAMODB_PACKAGES)

# These need Java 17 and Maven.
interop-java: $(SERVERS)
	go test -tags interop -count 1 -parallel 8 -run '^TestKafka' ./consumer/kafka
	cd integration && go test -tags interop -count 1 -timeout 0 -parallel 8 -run '^Test(Kafka|KCL)'

bench-interop: $(SERVERS)
	cd integration && go test -tags bench,interop -count 1 -timeout 0 -parallel 8 -run '^TestBench(Kafka|KCL)'

$(SERVERS): integration/servers/package-lock.json
	cd integration/servers && npm ci --ignore-scripts --no-audit --no-fund

bin/golangci-lint:
	GOBIN=$(CURDIR)/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

# Light optimisation keeps the build to a few minutes.
bin/dynoxide:
	CARGO_PROFILE_RELEASE_LTO=off CARGO_PROFILE_RELEASE_OPT_LEVEL=1 cargo install dynoxide-rs \
		--version $(DYNOXIDE_VERSION) --locked --force --root bin/cargo \
		--no-default-features --features native-sqlite,http-server,cli
	mv bin/cargo/bin/dynoxide $@
