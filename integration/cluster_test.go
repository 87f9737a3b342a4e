//go:build unix

package integration

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math/big"
	"os/exec"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/dynamo"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/testkafka"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
)

// patience bounds every wait. It is no measure of speed.
const patience = 90 * time.Second

// A cluster is a stream, a table's name, and the processes that use them.
type cluster struct {
	testing.TB
	stream, table         string
	dynamoURL, kinesisURL string
	// For the processes started from now on.
	env      []string
	command  string
	kinesis  *kinesis.Client
	dynamo   *dynamodb.Client
	store    *dynamo.Store
	hashKeys []string // one in each of the first shards
	// topic, unless nil, takes the place of the Kinesis stream.
	topic   *testkafka.Topic
	brokers string
	shards  int

	mu         sync.Mutex
	written    map[record]bool
	deliveries []delivery
}

type record struct{ Shard, Position string }

func newCluster(t testing.TB, shards int) *cluster {
	return newClusterOn(t, testserver.Kinesis(t), shards)
}

func newClusterOn(t testing.TB, kinesisURL string, shards int) *cluster {
	dynamoURL := testserver.DynamoDB(t)
	c := &cluster{
		TB: t, dynamoURL: dynamoURL, kinesisURL: kinesisURL, command: binary(t),
		stream: testserver.Name(), table: testserver.Name(), env: testserver.Env(dynamoURL, kinesisURL),
		kinesis: testserver.KinesisClient(kinesisURL), dynamo: testserver.DynamoDBClient(dynamoURL), written: map[record]bool{},
	}
	c.store = dynamo.New(c.dynamo, dynamo.Config{Table: c.table, ReadOnly: true})
	_, err := c.kinesis.CreateStream(t.Context(), &kinesis.CreateStreamInput{StreamName: &c.stream, ShardCount: aws.Int32(int32(shards))})
	check.OK(t, err)
	c.awaitStream()
	width := new(big.Int).Div(new(big.Int).Lsh(big.NewInt(1), 128), big.NewInt(int64(2*shards)))
	for i := range shards {
		c.hashKeys = append(c.hashKeys, new(big.Int).Mul(width, big.NewInt(int64(2*i+1))).String())
	}
	return c
}

// intercept puts a proxy between DynamoDB and the processes started from now on.
func (c *cluster) intercept(handle func(testserver.Request)) {
	c.env = testserver.Env(testserver.Proxy(c, c.dynamoURL, handle), c.kinesisURL)
}

func (c *cluster) awaitStream() {
	c.await("the stream to be active", func() bool {
		out, err := c.kinesis.DescribeStreamSummary(c.Context(), &kinesis.DescribeStreamSummaryInput{StreamName: &c.stream})
		return err == nil && out.StreamDescriptionSummary.StreamStatus == types.StreamStatusActive
	})
}

func (c *cluster) await(what string, done func() bool) {
	c.Helper()
	for start := time.Now(); ; {
		looked := time.Now()
		if done() {
			return
		}
		if time.Since(start) > patience {
			c.Fatalf("gave up waiting for %s; the workers are %+v", what, c.status().Workers)
		}
		// A look at the status takes twenty calls. Looking often would starve the workers on a small machine.
		time.Sleep(min(100*time.Millisecond+8*time.Since(looked), time.Second))
	}
}

// put writes one record to each shard.
func (c *cluster) put(data []byte) error { return c.putKeyed(strconv.Itoa, data) }

// putKeyed is put, with a key for each shard's number.
func (c *cluster) putKeyed(key func(shard int) string, data []byte) error {
	if c.topic != nil {
		return c.putKafka(key, data)
	}
	in := &kinesis.PutRecordsInput{StreamName: &c.stream}
	for i, hashKey := range c.hashKeys {
		in.Records = append(in.Records, types.PutRecordsRequestEntry{PartitionKey: aws.String(key(i)), ExplicitHashKey: &hashKey, Data: data})
	}
	out, err := c.kinesis.PutRecords(c.Context(), in)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range out.Records {
		c.written[record{*r.ShardId, *r.SequenceNumber}] = true
	}
	return nil
}

// repeat calls do in the background until stop is called.
func (c *cluster) repeat(every time.Duration, do func() error) (stop func()) {
	ctx, cancel := context.WithCancel(c.Context())
	var wg sync.WaitGroup
	wg.Go(func() {
		for pace.Sleep(ctx, every) {
			if err := do(); err != nil && c.Context().Err() == nil {
				c.Error(err)
			}
		}
	})
	c.Cleanup(wg.Wait)
	return func() {
		cancel()
		wg.Wait()
	}
}

func (c *cluster) produce() (stop func()) {
	return c.repeat(200*time.Millisecond, func() error { return c.put([]byte("data")) })
}

// status is empty until the table exists.
func (c *cluster) status() coordinator.Status {
	status, _ := coordinator.ReadStatus(c.Context(), c.store, "")
	return status
}

// awaitCounts waits until the workers are all active and hold these numbers of leases.
func (c *cluster) awaitCounts(want ...int) {
	c.Helper()
	c.await(fmt.Sprint("counts ", want), func() bool {
		var counts []int
		for _, w := range c.status().Workers {
			if w.State != "active" {
				return false
			}
			counts = append(counts, w.Leases)
		}
		slices.Sort(counts)
		return slices.Equal(counts, want)
	})
}

// awaitCaughtUp waits until every record written so far has been printed, and
// returns how many lines were repeats. It also checks that no record was first
// printed ahead of an earlier one of its shard by the same process.
func (c *cluster) awaitCaughtUp() (repeats int) {
	c.Helper()
	return c.awaitAll(func(d delivery) string { return d.by.id + " " + d.Shard })
}

// awaitAll is awaitCaughtUp, with the lines in order among those of one sequence.
func (c *cluster) awaitAll(sequence func(delivery) string) (repeats int) {
	c.Helper()
	c.mu.Lock()
	missing := maps.Clone(c.written)
	c.mu.Unlock()
	c.await("every record", func() bool {
		for _, d := range c.printed() {
			delete(missing, d.record)
		}
		return len(missing) == 0
	})
	seen, latest := map[record]bool{}, map[string]string{}
	for _, d := range c.printed() {
		reader := sequence(d)
		if seen[d.record] {
			repeats++
		} else if before(d.Position, latest[reader]) {
			c.Fatalf("%s printed %v after %s", d.by.id, d.record, latest[reader])
		}
		seen[d.record], latest[reader] = true, d.Position
	}
	return repeats
}

func (c *cluster) printed() []delivery {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.deliveries)
}

// before compares sequence numbers. A sentinel comes before all of them.
func before(a, b string) bool {
	x, aIsNumber := new(big.Int).SetString(a, 10)
	y, bIsNumber := new(big.Int).SetString(b, 10)
	return bIsNumber && (!aIsNumber || x.Cmp(y) < 0)
}

// run runs the command to its end.
func (c *cluster) run(args ...string) (stdout, stderr string, code int) {
	c.Helper()
	ctx, cancel := context.WithTimeout(c.Context(), patience)
	defer cancel()
	var out, log bytes.Buffer
	cmd := exec.CommandContext(ctx, c.command, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = c.env, &out, &log
	_ = cmd.Run() // the exit code says it
	return out.String(), log.String(), cmd.ProcessState.ExitCode()
}

// statusJSON is what scripts may rely on.
type statusJSON struct {
	Workers []struct {
		ID     string `json:"id"`
		State  string `json:"state"`
		Leases int    `json:"leases"`
	} `json:"workers"`
	Leases []struct {
		Key        string `json:"key"`
		Owner      string `json:"owner"`
		State      string `json:"state"`
		Checkpoint string `json:"checkpoint"`
	} `json:"leases"`
}

func (c *cluster) statusCommand(args ...string) (status statusJSON) {
	c.Helper()
	stdout, stderr, code := c.run(append([]string{"status", "--json", "--table", c.table}, args...)...)
	check.Equal(c, "exit code after "+stderr, code, 0)
	check.OK(c, json.Unmarshal([]byte(stdout), &status))
	return status
}
