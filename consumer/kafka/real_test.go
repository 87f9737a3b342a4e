//go:build interop

package kafka_test

import (
	"testing"

	"github.com/shardlease/shardlease/internal/testkit/testkafka"
)

// anyKafka returns a function that runs a test on a real broker.
func anyKafka(t *testing.T) func(*testing.T, func(*testing.T, testkafka.Kafka)) {
	broker := testkafka.Real(t)
	return func(t *testing.T, test func(*testing.T, testkafka.Kafka)) { test(t, broker) }
}
