//go:build linux && bench && interop

package integration

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/go-faster/jx"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shardlease/shardlease/consumer"
)

// The programs that are compared on Kafka. Each takes the flags that a cluster
// gives every process, and the peer's group is named after the table.
func init() {
	roles["group"] = func() error { return runGroup(printRecords) }
	roles["tuned group"] = func() error {
		return runGroup(printRecords, kgo.SessionTimeout(10*time.Second), kgo.HeartbeatInterval(time.Second))
	}
	roles["counting group"] = func() error {
		m := newMeter(os.Args[11], os.Stdout)
		return runGroup(func(fetches kgo.Fetches) { m.add(fetches.NumRecords()) })
	}
	roles["printing group"] = func() error {
		out, line := bufio.NewWriterSize(os.Stdout, 64<<10), []byte(nil)
		return runGroup(func(fetches kgo.Fetches) {
			fetches.EachRecord(func(r *kgo.Record) {
				line = appendLine(line[:0], r)
				_, _ = out.Write(line)
			})
			_ = out.Flush() // the reader has gone only if the test has
		})
	}
	roles["counting library"] = func() error {
		cfg, err := kafkaConfig()
		m := newMeter(os.Args[11], os.Stdout)
		cfg.Handler = func(_ context.Context, batch consumer.Batch) error {
			m.add(len(batch.Records))
			return nil
		}
		return runConsumer(cfg, err)
	}
}

// runGroup is a franz-go consumer group as its documentation has it, which commits and leaves on SIGTERM.
func runGroup(handle func(kgo.Fetches), options ...kgo.Opt) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(os.Args[10]), kgo.ConsumeTopics(os.Args[4]), kgo.ConsumerGroup(os.Args[6]))...)
	if err != nil {
		return err
	}
	defer client.Close()
	for ctx.Err() == nil {
		handle(client.PollFetches(ctx))
	}
	return client.CommitUncommittedOffsets(context.Background())
}

func printRecords(fetches kgo.Fetches) {
	var lines []byte
	fetches.EachRecord(func(r *kgo.Record) {
		lines = fmt.Appendf(lines, `{"shard":"%d","position":"%d"}`+"\n", r.Partition, r.Offset)
	})
	_, _ = os.Stdout.Write(lines) // the reader has gone only if the test has
}

// appendLine makes the command's line with jx, a fast JSON library. It does not check for UTF-8.
func appendLine(to []byte, r *kgo.Record) []byte {
	w := jx.Writer{Buf: to}
	w.RawStr(`{"stream":`)
	w.Str(r.Topic)
	w.RawStr(`,"shard":"`)
	w.Int32(r.Partition)
	w.RawStr(`","position":"`)
	w.Int64(r.Offset)
	w.RawStr(`","key":`)
	w.ByteStr(r.Key)
	w.RawStr(`,"time":"`)
	w.Buf = r.Timestamp.UTC().AppendFormat(w.Buf, time.RFC3339Nano)
	w.RawStr(`","data":`)
	w.ByteStr(r.Value)
	return append(w.Buf, "}\n"...)
}

// A meter prints the records a second from a fifth of a backlog to nine tenths,
// which leaves out joining, and the last partitions to finish.
type meter struct {
	mu          sync.Mutex
	out         io.Writer
	total, seen int
	from        int
	since       time.Time
}

func newMeter(total string, out io.Writer) *meter {
	n, _ := strconv.Atoi(total)
	return &meter{out: out, total: n}
}

func (m *meter) add(n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch m.seen += n; {
	case m.since.IsZero() && m.seen >= m.total/5:
		m.from, m.since = m.seen, time.Now()
	case m.seen >= m.total/10*9 && m.seen-n < m.total/10*9:
		fmt.Fprintln(m.out, float64(m.seen-m.from)/time.Since(m.since).Seconds())
	}
}

func median(samples []float64) float64 { return slices.Sorted(slices.Values(samples))[len(samples)/2] }
