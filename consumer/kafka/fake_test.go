//go:build !interop

package kafka_test

import (
	"testing"
	"testing/synctest"

	"github.com/shardlease/shardlease/internal/testkit/testkafka"
)

// anyKafka returns a function that runs a test on kfake, on fake time.
func anyKafka(*testing.T) func(*testing.T, func(*testing.T, testkafka.Kafka)) {
	return func(t *testing.T, test func(*testing.T, testkafka.Kafka)) {
		synctest.Test(t, func(t *testing.T) { test(t, testkafka.Virtual(t)) })
	}
}
