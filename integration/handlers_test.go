//go:build unix

package integration

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/testkafka"
)

func init() { roles["unreliable"] = runUnreliable }

// The handler cannot get past this key, unless its worker has the flag.
const stuckKey, mendedFlag = "3", "--mended"

// runUnreliable handles eight keys of a shard at once, slowly and with failures. It prints the records that succeed.
func runUnreliable() error {
	cfg, _, err := libraryConfig()
	if os.Args[2] == "kafka" {
		cfg, err = kafkaConfig()
	}
	cfg.Concurrency = 8
	cfg.RecordHandler = func(_ context.Context, shard *consumer.Shard, record consumer.Record) error {
		time.Sleep(rand.N(40 * time.Millisecond))
		switch {
		case record.Key == stuckKey && !slices.Contains(os.Args, mendedFlag):
			return errors.New("stuck")
		case rand.N(50) == 0:
			panic("by chance")
		}
		_, err := fmt.Printf(`{"shard":%q,"position":%q,"key":%q}`+"\n", shard.ID, record.Position, record.Key)
		return err
	}
	return runConsumer(cfg, err)
}

func TestFleetWithAStuckKey(t *testing.T) {
	t.Parallel()
	t.Run("Kinesis", func(t *testing.T) {
		t.Parallel()
		testStuckKey(t, newCluster(t, 4))
	})
	t.Run("Kafka", func(t *testing.T) {
		t.Parallel()
		testStuckKey(t, newKafkaCluster(t, testkafka.Fake(t), 4))
	})
}

// testStuckKey deploys twice while one key of ten fails in every shard, then with a release that mends it, and then crashes.
func testStuckKey(t *testing.T, c *cluster) {
	c.as("unreliable")
	round := 0
	produce := func() error {
		round++
		return c.putKeyed(func(int) string { return strconv.Itoa(round % 10) }, []byte("data"))
	}
	stopProducing := c.repeat(20*time.Millisecond, produce)
	awaitLines := func(p *process) {
		c.await(p.id+" to handle records", func() bool {
			return len(slices.DeleteFunc(c.printed(), func(d delivery) bool { return d.by != p })) > 100
		})
	}
	w := c.start("first")
	w.awaitLog("stuck")
	for _, flags := range [][]string{nil, nil, {mendedFlag}} {
		awaitLines(w)
		next := c.start(fmt.Sprint("after ", w.id), flags...)
		c.awaitCounts(2, 2)
		w.drain()
		w = next
	}
	stopProducing()
	check.Equal(t, "repeats", c.awaitAll(func(d delivery) string { return d.Shard + " " + d.Key }), 0)

	stopProducing = c.repeat(20*time.Millisecond, produce)
	time.Sleep(time.Second)
	w.kill()
	stopProducing()
	c.start("after the crash", mendedFlag)
	c.awaitAll(func(d delivery) string { return d.Shard + " " + d.Key })
}
