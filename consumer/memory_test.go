package consumer_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/metrics"
)

func readAhead(bytes int64) func(*consumer.Config) {
	return func(cfg *consumer.Config) { cfg.ReadAhead = bytes }
}

// fill gives each shard so many records of a size, whose keys are "0" to "3" in turn.
func (r *rig) fill(records, size int, shards ...string) {
	keys, data := names(4), make([]byte, size)
	for _, shard := range shards {
		for i := range records {
			r.source.Put(shard, keys[i%len(keys)], data)
		}
	}
}

func buffered(m *metrics.Memory) float64 {
	return m.Value(metrics.BufferedBytes, metrics.Labels{Group: "default"})
}

var errDown = errors.New("the database is down")

func TestHealthyShardGoesOnHoweverManyFailOrWait(t *testing.T) {
	const budget, failing = 4 << 20, 12
	ways := map[string]func(context.Context) error{
		"fail":        func(context.Context) error { return errDown },
		"pause":       func(context.Context) error { return consumer.RetryAfter(errDown, 3*time.Minute) },
		"fail slowly": func(ctx context.Context) error { pace.Sleep(ctx, 30*time.Second); return errDown },
	}
	for way, fail := range ways {
		for size, records := range map[int]int{10 << 10: 100, 900 << 10: 2} {
			for _, concurrency := range []int{1, 4} {
				if way == "fail slowly" && size > budget/failing {
					continue // the calls themselves would fill the budget
				}
				withRig(t, append(names(failing), "good"), func(r *rig) {
					var mended atomic.Bool
					m := &metrics.Memory{}
					r.fill(records, size, names(failing)...)
					w := r.start("a", readAhead(budget), measuredBy(m), atOnce(concurrency), handler(func(ctx context.Context, batch consumer.Batch) error {
						bad := slices.ContainsFunc(batch.Records, func(r consumer.Record) bool { return r.Key == "0" })
						if bad && batch.Shard.ID != "good" && !mended.Load() {
							return fail(ctx)
						}
						return nil
					}))
					time.Sleep(time.Minute)
					r.fill(records, size, "good")
					time.Sleep(d)
					check.Equal(r, way+": records of the good shard", len(r.positions("", "good")), records)
					check.Equal(r, way+": a failing shard is named", w.reports("s/0 handler"), true)
					check.Equal(r, way+": within the budget", buffered(m) <= budget+1<<20, true)

					mended.Store(true)
					time.Sleep(4 * time.Minute)
					for _, shard := range names(failing) {
						check.Equal(r, way+": records", slices.Sorted(slices.Values(r.positions("", shard))), span(1, records))
					}
					check.Equal(r, way+": problems", w.Health(), nil)
					check.Equal(r, way+": bytes left", buffered(m), 0)
				})
			}
		}
	}
}

func TestDroppedRecordKeepsItsPauseAndItsAttempts(t *testing.T) {
	withRig(t, names(12), func(r *rig) {
		r.fill(1, 900<<10, names(12)...)
		var paused atomic.Int32
		var letters deadLetters
		r.start("a", readAhead(2<<20), letters.collect, eachRecord(func(shard *consumer.Shard, _ consumer.Record) error {
			if shard.ID == "0" {
				paused.Add(1)
				return consumer.RetryAfter(nil, time.Hour)
			}
			return errDown
		}))
		time.Sleep(15 * time.Minute)
		check.Equal(r, "calls of the paused shard, and dead letters", []int{int(paused.Load()), len(letters.get())}, []int{1, 11})
	})
}

func TestSlowShardsAllGetTheirTurn(t *testing.T) {
	withRig(t, names(20), func(r *rig) {
		r.fill(1000, 1000, names(20)...)
		r.start("a", readAhead(2<<20), perRecord(100*time.Millisecond))
		time.Sleep(30 * time.Second)
		for _, shard := range names(20) {
			check.Equal(r, "shard "+shard+" has begun", len(r.positions("", shard)) > 50, true)
		}
		r.await(20_000, 2*time.Minute)
		check.Equal(r, "records", r.positions("", "7"), span(1, 1000))
	})
}

func TestCallsThatFillTheBudgetAreNamedByTheShardsThatWait(t *testing.T) {
	withRig(t, append(names(4), "good"), func(r *rig) {
		r.fill(1, 900<<10, names(4)...)
		unblock := make(chan struct{})
		defer close(unblock)
		w := r.start("a", readAhead(4<<20), handler(func(context.Context, consumer.Batch) error {
			<-unblock
			return nil
		}))
		r.fill(1, 900<<10, "good")
		time.Sleep(time.Minute)
		check.Equal(r, "named", w.reports("s/good cannot read shard yet"), true)
	})
}

func TestStuckKeyDoesNotKeepTheOtherKeysPagesInMemory(t *testing.T) {
	withRig(t, []string{"x"}, func(r *rig) {
		for i := range 2000 {
			r.source.Put("x", names(50)[i%50], make([]byte, 10<<10))
		}
		r.start("a", readAhead(2<<20), atOnce(4), eachRecord(failingKey("7")))
		r.await(2000-40, time.Second)
	})
}

func TestRecordThatIsReadAgainGetsItsRetryThoughMemoryStaysShort(t *testing.T) {
	withRig(t, names(30), func(r *rig) {
		var failed atomic.Bool
		r.fill(12, 100<<10, names(30)...)
		r.start("a", readAhead(1<<20), batching(1, 0, 0), handler(func(_ context.Context, batch consumer.Batch) error {
			if batch.Shard.ID == "0" && !failed.Swap(true) {
				return errDown
			}
			if batch.Shard.ID != "0" {
				time.Sleep(30 * time.Second)
			}
			return nil
		}))
		time.Sleep(10 * time.Minute)
		check.Equal(r, "it has gone on", len(r.positions("", "0")) > 0, true)
	})
}

func TestRecordsThatAreAcknowledgedDuringASmallerRetryAreNotReadAgain(t *testing.T) {
	withRig(t, names(12), func(r *rig) {
		var first []consumer.Record
		r.fill(10, 90<<10, "0")
		r.start("a", readAhead(8<<20), batching(10, 0, time.Second), handler(func(_ context.Context, batch consumer.Batch) error {
			switch {
			case batch.Shard.ID != "0":
				time.Sleep(20 * time.Second)
				return nil
			case len(batch.Records) == 10:
				first = slices.Clone(batch.Records)
				return errDown
			}
			err := batch.Shard.Ack(first...)
			r.fill(4, 400<<10, names(12)[1:]...)
			time.Sleep(8 * time.Second)
			return err
		}))
		time.Sleep(5 * time.Minute)
		check.Equal(r, "records", r.positions("", "0"), span(1, 5))
	})
}
