// Package integration tests real processes of the command against servers on
// loopback. `make test` installs the servers; without them the tests skip. Set
// SHARDLEASE_TEST_DYNAMODB to a URL to use another DynamoDB than dynalite.
package integration
