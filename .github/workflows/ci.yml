# We have not run this workflow.
name: ci
on: [push, pull_request]
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with: { go-version: "1.26" }
      - uses: actions/setup-node@v4
        with: { node-version: 20 }
      - run: .ci/run
  dynoxide:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with: { go-version: "1.26" }
      - uses: actions/setup-node@v4
        with: { node-version: 20 }
      - run: rustup update stable
      - run: make interop-dynoxide
  dynamodb-local:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with: { go-version: "1.26" }
      - uses: actions/setup-node@v4
        with: { node-version: 20 }
      - run: docker compose -f integration/compose.yaml up -d
      - run: curl --silent --retry 30 --retry-delay 1 --retry-all-errors http://127.0.0.1:8000
      - run: make test
        env:
          SHARDLEASE_TEST_DYNAMODB: http://127.0.0.1:8000
