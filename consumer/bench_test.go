package consumer_test

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/shardlease/shardlease/consumer"
	source "github.com/shardlease/shardlease/consumer/memory"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/refresher"
	"github.com/shardlease/shardlease/refresher/memory"
)

// An endless source makes its pages at next to no cost, so that a profile shows the consumer's own.
type endless struct {
	*source.Source
	keys []string
}

func (e endless) NewReader(string, refresher.Checkpoint) consumer.Reader { return e }

func (endless) Close() {}

func (e endless) Read(ctx context.Context, _ consumer.Room) (consumer.Page, error) {
	records := make([]consumer.Record, 20_000)
	for i := range records {
		records[i] = consumer.Record{Position: "1", Key: e.keys[i%len(e.keys)]}
	}
	return consumer.Page{Records: records}, ctx.Err()
}

// An operation is one record, and the handlers do nothing.
func BenchmarkDelivery(b *testing.B) {
	for _, way := range []struct {
		name              string
		batches           bool
		concurrency, keys int
	}{
		{"batches", true, 1, 1}, {"batches, 16 at once", true, 16, 10_000},
		{"records", false, 1, 1}, {"records, 16 at once", false, 16, 10_000}, {"records of 20 keys, 16 at once", false, 16, 20},
	} {
		b.Run(way.name, func(b *testing.B) {
			ctx, stop := context.WithCancel(b.Context())
			var handled atomic.Int64
			count := func(records int) {
				if handled.Add(int64(records)) >= int64(b.N) {
					stop()
				}
			}
			cfg := consumer.Config{Store: &memory.Store{}, Source: endless{source.New("s", "x"), names(way.keys)}, Concurrency: way.concurrency}
			if way.batches {
				cfg.Handler = func(_ context.Context, batch consumer.Batch) error {
					count(len(batch.Records))
					return nil
				}
			} else {
				cfg.RecordHandler = func(context.Context, *consumer.Shard, consumer.Record) error {
					count(1)
					return nil
				}
			}
			c, err := consumer.New(cfg)
			check.OK(b, err)
			check.OK(b, c.Run(ctx))
			b.ReportMetric(float64(b.Elapsed())/float64(handled.Load()), "ns/op")
		})
	}
}
