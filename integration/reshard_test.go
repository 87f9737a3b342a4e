//go:build unix

package integration

import (
	"fmt"
	"math/big"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
)

// A resharding cluster writes rounds of records: each key gets 1, then 2, and so on.
type resharding struct {
	*cluster
	rounds int
}

func onBothServers(t *testing.T, shards int, test func(*resharding)) {
	t.Parallel()
	for name, start := range map[string]func(testing.TB) string{"kinesalite": testserver.Kinesis, "kinesis-local": testserver.KinesisLocal} {
		t.Run(name, func(t *testing.T) { test(&resharding{cluster: newClusterOn(t, start(t), shards)}) })
	}
}

// start checkpoints often, because a shard that is printed into a pipe ends only at a checkpoint.
func (c *resharding) start(id string, flags ...string) *process {
	return c.cluster.start(id, append([]string{"--checkpoint-every", "2s"}, flags...)...)
}

func (c *resharding) round() {
	c.rounds++
	check.OK(c, c.put([]byte(strconv.Itoa(c.rounds))))
}

func hashKey(text *string) *big.Int {
	key, _ := new(big.Int).SetString(*text, 10)
	return key
}

// open returns the open shards in the order of their hash keys.
func (c *resharding) open() []types.Shard {
	out, err := c.kinesis.ListShards(c.Context(), &kinesis.ListShardsInput{StreamName: &c.stream})
	check.OK(c, err)
	open := slices.DeleteFunc(out.Shards, func(s types.Shard) bool { return s.SequenceNumberRange.EndingSequenceNumber != nil })
	slices.SortFunc(open, func(a, b types.Shard) int {
		return hashKey(a.HashKeyRange.StartingHashKey).Cmp(hashKey(b.HashKeyRange.StartingHashKey))
	})
	return open
}

func (c *resharding) split(i int) {
	shard := c.open()[i]
	middle := new(big.Int).Add(hashKey(shard.HashKeyRange.StartingHashKey), hashKey(shard.HashKeyRange.EndingHashKey))
	_, err := c.kinesis.SplitShard(c.Context(), &kinesis.SplitShardInput{
		StreamName: &c.stream, ShardToSplit: shard.ShardId, NewStartingHashKey: aws.String(middle.Rsh(middle, 1).String()),
	})
	check.OK(c, err)
	c.awaitStream()
}

func (c *resharding) merge(i int) {
	open := c.open()
	_, err := c.kinesis.MergeShards(c.Context(), &kinesis.MergeShardsInput{StreamName: &c.stream, ShardToMerge: open[i].ShardId, AdjacentShardToMerge: open[i+1].ShardId})
	check.OK(c, err)
	c.awaitStream()
}

// awaitInOrder checks that every record came, and that none first came before an earlier one of its key.
func (c *resharding) awaitInOrder() (repeats int) {
	repeats = c.awaitCaughtUp()
	reached := map[string]int{}
	for _, d := range c.printed() {
		n, _ := strconv.Atoi(d.Data)
		if n > reached[d.Key]+1 {
			c.Fatalf("key %s has %d after %d, from %s on %s", d.Key, n, reached[d.Key], d.by.id, d.Shard)
		}
		reached[d.Key] = max(reached[d.Key], n)
	}
	check.Equal(c, "rounds of the first key", reached["0"], c.rounds)
	return repeats
}

func TestReshardWhileNoWorkerRuns(t *testing.T) {
	onBothServers(t, 2, func(c *resharding) {
		c.round()
		w := c.start("a")
		c.awaitCaughtUp()
		w.drain()
		for _, reshard := range []func(int){c.split, c.merge, c.merge} {
			c.round()
			reshard(0)
		}
		c.round()
		c.start("b")
		c.start("c")
		check.Equal(c, "repeats", c.awaitInOrder(), 0)
	})
}

func TestMergeWithAnEmptyShardAndThenSplitAll(t *testing.T) {
	onBothServers(t, 2, func(c *resharding) {
		c.hashKeys = c.hashKeys[:1]
		c.start("a")
		c.start("b")
		c.awaitCounts(1, 1)
		c.round()
		c.merge(0)
		c.round()
		c.split(0)
		c.split(1)
		c.split(0)
		c.round()
		c.await("two readable shards each", func() bool {
			return len(slices.DeleteFunc(c.status().Leases, func(l coordinator.LeaseStatus) bool { return l.State != "finished" })) == 5
		})
		c.awaitCounts(2, 2)
		check.Equal(c, "repeats", c.awaitInOrder(), 0)
	})
}

func TestRandomReshardsCrashesAndDeploysKeepEachKeyInOrder(t *testing.T) {
	onBothServers(t, 4, func(c *resharding) {
		const seed = 4
		random := rand.New(rand.NewPCG(seed, 0))
		var live []*process
		var events []string
		start := func() {
			live = append(live, c.start(fmt.Sprint("w", len(events), len(live)), "--lease-duration", "3s", "--checkpoint-every", "500ms"))
			live[len(live)-1].awaitLog("joined the group")
		}
		start()
		start()
		for range 14 {
			for range 4 {
				c.round()
				time.Sleep(150 * time.Millisecond)
			}
			open := len(c.open())
			switch event := []string{"split", "merge", "crash", "deploy"}[random.IntN(4)]; {
			case event == "split" || event == "merge" && open == 1:
				c.split(random.IntN(open))
				events = append(events, "split")
			case event == "merge":
				c.merge(random.IntN(open - 1))
				events = append(events, event)
			default:
				events = append(events, event)
				start()
				map[string]func(){"crash": live[0].kill, "deploy": live[0].drain}[event]()
				live = live[1:]
			}
		}
		c.round()
		c.awaitInOrder()
		check.Contains(c, strings.Join(events, " "), "split", "merge", "crash", "deploy")
	})
}
