LINT_VERSION := v2.15.0
LINT := $(or $(shell command -v golangci-lint),bin/golangci-lint)
SERVERS := integration/servers/node_modules/.package-lock.json

export AWS_EC2_METADATA_DISABLED := true

.PHONY: test lint

# One package at a time, so that the real processes have the machine to themselves.
test: $(SERVERS)
	SHARDLEASE_REQUIRE_SERVERS=1 go test -race -count=1 -p 1 ./...

lint: $(LINT)
	go vet ./...
	$(LINT) run ./...

$(SERVERS): integration/servers/package-lock.json
	cd integration/servers && npm ci --ignore-scripts --no-audit --no-fund

bin/golangci-lint:
	GOBIN=$(CURDIR)/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
