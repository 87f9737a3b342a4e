//go:build linux && bench

package integration

import (
	"context"
	"fmt"
	"io"
	"net/http/httptest"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/dynamo"
	"github.com/shardlease/shardlease/internal/bench"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/fakekinesis"
	"github.com/shardlease/shardlease/internal/testkit/testkafka"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
)

func init() {
	roles["blocked"] = func() error {
		cfg, _, err := libraryConfig()
		cfg.Handler = func(context.Context, consumer.Batch) error { select {} }
		return runConsumer(cfg, err)
	}
}

func (p *process) peakMemory() string {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
	check.OK(p, err)
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	kb, err := strconv.Atoi(strings.Fields(peak)[0])
	check.OK(p, err)
	return fmt.Sprintf("%d MB", kb*1024/1e6)
}

func TestBenchBlockedHandler(t *testing.T) {
	for _, size := range []int{100, 1000, 1_000_000} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			p, _ := startCanned(t, "blocked", 1000, text(size), 10<<20)
			time.Sleep(15 * time.Second)
			bench.Row(fmt.Sprintf("Peak RSS: 1000 shards, a blocked handler, %d B records", size), measured, "300 MB", p.peakMemory())
		})
	}
}

type byteCounter struct{ atomic.Int64 }

func (c *byteCounter) Write(p []byte) (int, error) {
	c.Add(int64(len(p)))
	return len(p), nil
}

// surprise gives every shard a small record, and once the command has printed those, a large one of so many bytes.
func (c *cluster) surprise(shards int, putSmall, putLarge func(), large int64, flags ...string) string {
	var printed byteCounter
	p := c.startReading(func(_ *process, stdout io.ReadCloser) { _, _ = io.Copy(&printed, stdout) }, "w", append(flags, "--format", "raw")...)
	putSmall()
	c.await("the small records", func() bool { return printed.Load() >= 2*int64(shards) })
	putLarge()
	began := time.Now()
	c.await("the large records", func() bool { return printed.Load() >= large*int64(shards) })
	return fmt.Sprintf("%s, in %s", p.peakMemory(), bench.Seconds(time.Since(began)))
}

const surpriseTarget = "323 MB" // the default ReadAhead, and 256 MB

func TestBenchSurprisingSizes(t *testing.T) {
	const shards = 100
	aggregate := fakekinesis.Aggregate(slices.Repeat([]string{"tiny record"}, 40_000)...)
	for _, kind := range []struct {
		name    string
		data    []byte
		printed int64
		flags   []string
	}{
		{"10 MiB records", text(10 << 20), 10 << 20, nil},
		{"10 MiB records, by fan-out", text(10 << 20), 10 << 20, []string{"--fan-out"}},
		{"aggregates of 40,000", aggregate, 40_000 * 12, nil},
	} {
		t.Run(kind.name, func(t *testing.T) {
			stream := fakekinesis.New(shards)
			stream.Register()
			server := httptest.NewServer(stream)
			t.Cleanup(server.Close)
			put := func(data []byte) func() {
				return func() {
					for shard := range shards {
						stream.Put(strconv.Itoa(shard), data)
					}
				}
			}
			c := newCannedCluster(t, server.URL)
			result := c.surprise(shards, put([]byte("x")), put(kind.data), kind.printed, kind.flags...)
			bench.Row("Peak RSS: 100 shards turn to "+kind.name, measured, surpriseTarget, result)
		})
	}
	t.Run("zstd", func(t *testing.T) {
		const partitions, records, size = 40, 19, 1 << 20
		k := testkafka.Fake(t)
		c := newKafkaCluster(t, k, partitions)
		producer := k.Client(t, kgo.ProducerBatchCompression(kgo.ZstdCompression()), kgo.ProducerBatchMaxBytes(20<<20), kgo.ManualFlushing())
		putLarge := func() {
			data := make([]byte, size)
			for i := range int32(partitions * records) {
				producer.Produce(t.Context(), &kgo.Record{Topic: c.stream, Partition: i / records, Value: data}, nil)
			}
			check.OK(t, producer.Flush(t.Context()))
		}
		result := c.surprise(partitions, func() { check.OK(t, c.put([]byte("x"))) }, putLarge, records*size)
		bench.Row("Peak RSS: 40 partitions turn to zstd batches of 19 MiB", measured, surpriseTarget, result)
	})
}

func newCannedCluster(t *testing.T, kinesisURL string) *cluster {
	url := testserver.DynamoDB(t)
	c := &cluster{TB: t, command: binary(t), stream: fakekinesis.Name, table: testserver.Name(), env: testserver.Env(url, kinesisURL)}
	c.store = dynamo.New(testserver.DynamoDBClient(url), dynamo.Config{Table: c.table, ReadOnly: true})
	return c
}
