//go:build linux && bench && interop

package integration

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shardlease/shardlease/internal/bench"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/testkafka"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
)

func TestBenchKafkaThroughput(t *testing.T) {
	broker := testkafka.Real(t)
	for _, kind := range []struct {
		name        string
		size, count int
		codec       kgo.CompressionCodec
	}{
		{"100 B", 100, 8_000_000, kgo.NoCompression()}, {"100 B, snappy", 100, 8_000_000, kgo.SnappyCompression()},
		{"100 KB", 100_000, 20_000, kgo.NoCompression()},
	} {
		for _, partitions := range []int{1, 200} {
			t.Run(fmt.Sprint(kind.name, "/", partitions), func(t *testing.T) {
				c := newKafkaCluster(t, broker, partitions)
				c.fill(broker.Client(t, kgo.ProducerBatchCompression(kind.codec), kgo.ProducerLinger(10*time.Millisecond), kgo.MaxBufferedRecords(100_000_000/kind.size/2)), kind.size, kind.count)
				rates := map[string][]float64{}
				for range 5 {
					for _, role := range []string{"counting group", "counting library", "printing group", "command"} {
						rates[role] = append(rates[role], c.rate(role, kind.count))
					}
				}
				group, command := median(rates["counting group"]), median(rates["command"])
				bench.Row(fmt.Sprintf("Records a second: %s, %d partitions", kind.name, partitions), measured, "0.95x",
					fmt.Sprintf("library %.2fx, command %.2fx the group's %.0f; command %.2fx a group that prints",
						median(rates["counting library"])/group, command/group, group, command/median(rates["printing group"])))
				_, err := c.topic.Admin.DeleteTopic(t.Context(), c.stream)
				check.OK(t, err)
			})
		}
	}
}

func (c *cluster) fill(producer *kgo.Client, size, count int) {
	pool := text(10_000_000)
	for i := range count {
		at := rand.N(len(pool) - size)
		record := &kgo.Record{Topic: c.stream, Partition: int32(i % c.shards), Key: strconv.AppendInt([]byte("customer-"), int64(i), 10), Value: pool[at : at+size]}
		producer.Produce(context.Background(), record, func(_ *kgo.Record, err error) {
			if err != nil {
				c.Error(err)
			}
		})
	}
	check.OK(c, producer.Flush(c.Context()))
}

// rate reads the whole backlog with one new worker.
func (c *cluster) rate(role string, count int) (rate float64) {
	command, env := c.command, c.env
	defer func() { c.command, c.env = command, env }()
	c.table = testserver.Name()
	done := make(chan struct{})
	read, flags := func(_ *process, stdout io.ReadCloser) {
		defer close(done)
		var result bytes.Buffer
		m, chunk := newMeter(strconv.Itoa(count), &result), make([]byte, 1<<20)
		for n, err := 0, error(nil); err == nil && result.Len() == 0; m.add(bytes.Count(chunk[:n], []byte{'\n'})) {
			n, err = stdout.Read(chunk)
		}
		_, _ = fmt.Fscan(&result, &rate) // a failure leaves 0
	}, []string(nil)
	if role != "command" {
		c.as(role)
	}
	if strings.HasPrefix(role, "counting") {
		read, flags = func(_ *process, stdout io.ReadCloser) {
			defer close(done)
			_, _ = fmt.Fscan(stdout, &rate)
		}, []string{strconv.Itoa(count)}
	}
	p := c.startReading(read, "w", flags...)
	<-done
	p.kill()
	return rate
}

// The three fleets run at the same time. Each has four workers on 64 partitions
// that get a record every 50 ms, and is judged only by the lines that it prints.
func TestBenchKafkaMoves(t *testing.T) {
	broker := testkafka.Real(t)
	var wg sync.WaitGroup
	defer wg.Wait()
	for _, role := range []string{"shardlease", "group", "tuned group"} {
		wg.Go(func() {
			t.Run(role, func(t *testing.T) {
				c := &timed{cluster: newKafkaCluster(t, broker, 64)}
				if role != "shardlease" {
					c.as(role)
				}
				defer c.repeat(50*time.Millisecond, func() error { return c.put([]byte("data")) })()
				for range 4 {
					c.join()
				}
				c.awaitEven()
				pauses, repeats := c.deploys(8)
				bench.Row("Kafka, "+role+": pause of a partition in a deploy", measured, "", bench.P99(pauses))
				bench.Row("Kafka, "+role+": records repeated by deploys", measured, "", repeats)
				var crashes []time.Duration
				for range 6 {
					time.Sleep(rand.N(4 * time.Second))
					readers, victim, start := c.awaitEven(), c.remove(rand.N(4)), time.Now()
					victim.kill()
					crashes = append(crashes, c.untilPrinting(start, 16, func(d delivery) bool { return d.by != victim && readers[d.Shard] == victim }))
					c.join()
					c.awaitEven()
				}
				bench.Row("Kafka, "+role+": crash, mean / worst", measured, "", bench.MeanWorst(crashes))
			})
		})
	}
}

// awaitEven waits until the live workers print even shares of the partitions, and returns who prints which.
func (c *timed) awaitEven() (readers map[string]*process) {
	c.await("even shares", func() bool {
		start := time.Now()
		time.Sleep(time.Second)
		readers = map[string]*process{}
		counts := map[*process]int{}
		for _, d := range c.since(start) {
			if readers[d.Shard] != d.by {
				readers[d.Shard] = d.by
				counts[d.by]++
			}
		}
		total := 0
		for _, count := range counts {
			total += count
		}
		return total == c.shards && !slices.ContainsFunc(c.live, func(p *process) bool { return counts[p] < c.shards/len(c.live) })
	})
	return readers
}

// deploys replaces workers. A pause runs from one worker's last line of a partition to the next one's first.
func (c *timed) deploys(n int) (pauses []time.Duration, repeats string) {
	start := time.Now()
	for range n {
		time.Sleep(rand.N(3 * time.Second))
		c.join()
		c.awaitEven()
		time.Sleep(rand.N(3 * time.Second))
		old := c.remove(0)
		old.signal(syscall.SIGTERM)
		old.exitCode()
		c.awaitEven()
	}
	last, seen, lines := map[string]delivery{}, map[record]bool{}, c.since(start)
	for _, d := range lines {
		if before, ok := last[d.Shard]; ok && before.by != d.by {
			pauses = append(pauses, d.at.Sub(before.at))
		}
		last[d.Shard], seen[d.record] = d, true
	}
	return pauses, fmt.Sprintf("%d of %d", len(lines)-len(seen), len(lines))
}
