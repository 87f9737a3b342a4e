//go:build unix

package integration

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	awskinesis "github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/consumer/kafka"
	"github.com/shardlease/shardlease/consumer/kinesis"
	source "github.com/shardlease/shardlease/consumer/memory"
	"github.com/shardlease/shardlease/dynamo"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
	"github.com/shardlease/shardlease/metrics"
)

// countersVariable tells a process the table of its counter.
const countersVariable = "SHARDLEASE_TEST_COUNTERS"

var counterKey = map[string]types.AttributeValue{"id": &types.AttributeValueMemberS{Value: "records"}}

func add(table string, n int) types.TransactWriteItem {
	return types.TransactWriteItem{Update: &types.Update{
		TableName: &table, Key: counterKey, UpdateExpression: aws.String("ADD n :n"),
		ExpressionAttributeValues: map[string]types.AttributeValue{":n": &types.AttributeValueMemberN{Value: strconv.Itoa(n)}},
	}}
}

// libraryConfig reads the flags that a cluster gives every process: the stream, the table and the worker.
func libraryConfig() (consumer.Config, *dynamo.Store, error) {
	aws, err := config.LoadDefaultConfig(context.Background())
	store := dynamo.New(dynamodb.NewFromConfig(aws), dynamo.Config{Table: os.Args[6]})
	cfg := consumer.Config{Store: store, Source: kinesis.New(awskinesis.NewFromConfig(aws), kinesis.Config{Stream: os.Args[4]})}
	cfg.WorkerID = os.Args[8]
	return cfg, store, err
}

// kafkaConfig is libraryConfig for a cluster that has a topic.
func kafkaConfig() (consumer.Config, error) {
	cfg, _, err := libraryConfig()
	client, clientErr := kgo.NewClient(kgo.SeedBrokers(os.Args[10]))
	cfg.Source = kafka.New(client, kafka.Config{}).Topic(os.Args[4])
	return cfg, errors.Join(err, clientErr)
}

func runConsumer(cfg consumer.Config, err error) error {
	if err != nil {
		return err
	}
	c, err := consumer.New(cfg)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	return c.Run(ctx)
}

func runCounter() error {
	cfg, store, err := libraryConfig()
	counters := os.Getenv(countersVariable)
	cfg.LeaseDuration, cfg.CheckpointEvery = 3*time.Second, 200*time.Millisecond
	cfg.Handler = func(ctx context.Context, batch consumer.Batch) error {
		for records := range slices.Chunk(batch.Records, 3) {
			if err := batch.Shard.Commit(ctx, records[len(records)-1], store.Transaction(add(counters, len(records)))); err != nil {
				return err
			}
		}
		return nil
	}
	return runConsumer(cfg, err)
}

// as makes the processes started from now on play a role.
func (c *cluster) as(role string) {
	c.command, c.env = os.Args[0], append(slices.Clone(c.env), "SHARDLEASE_TEST_ROLE="+role)
}

// newCounter returns the name of a new table, and a reader of the counter in it.
func newCounter(t *testing.T, url string) (table string, counter func() int) {
	client := testserver.DynamoDBClient(url)
	table = testserver.CreateTable(t, client, "id")
	return table, func() (n int) {
		out, err := client.GetItem(t.Context(), &dynamodb.GetItemInput{TableName: &table, Key: counterKey, ConsistentRead: aws.Bool(true)})
		check.OK(t, err)
		if value, ok := out.Item["n"].(*types.AttributeValueMemberN); ok {
			n, _ = strconv.Atoi(value.Value)
		}
		return n
	}
}

func TestCounterStaysExactThroughCrashesFreezesAndLostReplies(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 4)
	url := testserver.DynamoDBWithTransactions(t)
	counters, counter := newCounter(t, url)
	c.dynamoURL, c.store = url, dynamo.New(testserver.DynamoDBClient(url), dynamo.Config{Table: c.table, ReadOnly: true})
	var calm atomic.Bool
	var faults atomic.Int32
	c.intercept(func(r testserver.Request) {
		if r.Operation != "TransactWriteItems" || calm.Load() || rand.N(4) > 0 {
			r.Forward()
			return
		}
		switch faults.Add(1) % 3 {
		case 0:
			r.LoseReply()
		case 1:
			r.Fail("TransactionConflictException")
		default:
			time.Sleep(rand.N(1500 * time.Millisecond)) // about half are late
			r.Forward()
		}
	})
	c.as("counter")
	c.env = append(c.env, countersVariable+"="+counters)
	stopProducing := c.produce()
	live := []*process{c.start("w0"), c.start("w1")}
	for i := range 3 {
		c.awaitCounts(2, 2)
		time.Sleep(time.Second)
		live[0].signal(syscall.SIGSTOP)
		c.awaitCounts(4)
		live[0].signal(syscall.SIGCONT)
		c.awaitCounts(2, 2)
		live[1].kill()
		live[1] = c.start(fmt.Sprint("w", i+2))
	}
	stopProducing()
	calm.Store(true)
	c.await("every record to be checkpointed", func() bool {
		leases := c.status().Leases
		for written := range c.written {
			for _, lease := range leases {
				if lease.Key == c.stream+"/"+written.Shard && before(lease.Checkpoint, written.Position) {
					return false
				}
			}
		}
		return len(leases) == 4
	})
	time.Sleep(2 * time.Second) // for any transaction that is still held up
	check.Equal(t, "the counter", counter(), len(c.written))
	check.Equal(t, "each kind of fault came up", faults.Load() >= 3, true)
}

func TestOwnFailedConditionAndConflictsKeepTheLease(t *testing.T) {
	t.Parallel()
	url := testserver.DynamoDBWithTransactions(t)
	counters, counter := newCounter(t, url)
	var conflicts atomic.Int32
	url = testserver.Proxy(t, url, func(r testserver.Request) {
		if r.Operation == "UpdateItem" && bytes.Contains(r.Body, []byte(`"s/x"`)) && conflicts.Add(-1) >= 0 {
			r.Fail("TransactionConflictException")
		} else {
			r.Forward()
		}
	})
	store := dynamo.New(testserver.DynamoDBClient(url), dynamo.Config{Table: testserver.Name()})
	stream, m := source.New("s", "x"), &metrics.Memory{}
	stream.Put("x", "", nil)
	ctx, stop := context.WithCancel(t.Context())
	var refused, tooMany, committed, again error
	cfg := consumer.Config{Store: store, Source: stream, Handler: func(ctx context.Context, batch consumer.Batch) error {
		defer stop()
		conditional, record := add(counters, 100), batch.Records[0]
		conditional.Update.ConditionExpression = aws.String("attribute_exists(n)")
		conflicts.Store(6)
		refused = batch.Shard.Commit(ctx, record, store.Transaction(conditional))
		tooMany = batch.Shard.Commit(ctx, record, store.Transaction(make([]types.TransactWriteItem, 100)...))
		committed = batch.Shard.Commit(ctx, record, store.Transaction(add(counters, 1)))
		again = batch.Shard.Commit(ctx, record, store.Transaction(add(counters, 1)))
		return nil
	}}
	cfg.Metrics = m
	c, err := consumer.New(cfg)
	check.OK(t, err)
	check.OK(t, c.Run(ctx))
	cancelled, _ := errors.AsType[*types.TransactionCanceledException](refused)
	check.Equal(t, "the reason for the first item", aws.ToString(cancelled.CancellationReasons[0].Code), "ConditionalCheckFailed")
	check.Contains(t, tooMany.Error(), "limit is 99")
	check.OK(t, committed)
	check.Contains(t, again.Error(), "has reached it already")
	check.Equal(t, "the counter", counter(), 1)
	check.Equal(t, "leases lost", m.Value(metrics.LeasesLost, metrics.Labels{Group: "default"}), 0)
}
