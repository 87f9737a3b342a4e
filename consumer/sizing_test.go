package consumer_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/internal/testkit/check"
)

// taking returns a handler whose calls take as long as cost says for so many records.
func taking(cost func(records int) time.Duration) func(*consumer.Config) {
	return handler(func(ctx context.Context, batch consumer.Batch) error {
		pace.Sleep(ctx, cost(len(batch.Records)))
		return ctx.Err()
	})
}

func perRecord(each time.Duration) func(*consumer.Config) {
	return taking(func(records int) time.Duration { return time.Duration(records) * each })
}

// sizes notes the size of each call.
type sizes struct {
	mu   sync.Mutex
	list []int
}

func (s *sizes) note(records int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.list = append(s.list, records)
}

func (s *sizes) get() []int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.list)
}

func (s *sizes) noting(cfg *consumer.Config) {
	cfg.Handler = func(_ context.Context, batch consumer.Batch) error {
		s.note(len(batch.Records))
		return nil
	}
}

func TestSlowHandlerFinishesABacklogInItsOwnTime(t *testing.T) {
	for each, records := range map[time.Duration]int{40 * time.Millisecond: 11_000, 3 * time.Second: 200, 2 * time.Minute: 10} {
		withRig(t, []string{"x"}, func(r *rig) {
			r.put(records, "x")
			r.start("a", perRecord(each))
			r.await(records, time.Duration(records)*each*101/100)
			check.Equal(r, "records", r.positions("", "x"), span(1, records))
		})
	}
}

func TestSlowHandlerHandsOverWithinTwoSecondsAndRepeatsNothing(t *testing.T) {
	for _, each := range []time.Duration{5 * time.Millisecond, 20 * time.Millisecond, 300 * time.Millisecond} {
		for _, after := range []time.Duration{0, 3 * time.Second, 17 * time.Second} {
			withRig(t, []string{"x"}, func(r *rig) {
				var begun atomic.Int32
				r.put(10_000, "x")
				a := r.start("a", taking(func(records int) time.Duration {
					begun.Add(int32(records))
					return time.Duration(records) * each
				}))
				time.Sleep(after)
				stopping := time.Now()
				check.OK(r, a.stop())
				if took := time.Since(stopping); took > 2*time.Second {
					r.Fatalf("at %v a record, stopping took %v", each, took)
				}
				r.start("b")
				check.Equal(r, "b's records", r.positions("b", "x"), span(int(begun.Load())+1, 10_000))
			})
		}
	}
}

func TestCallThatStallsIsTriedAgainSmaller(t *testing.T) {
	withRig(t, []string{"x"}, func(r *rig) {
		var each atomic.Int64
		r.put(50_000, "x")
		r.start("a", taking(func(records int) time.Duration { return time.Duration(records) * time.Duration(each.Load()) }))
		each.Store(int64(40 * time.Millisecond))
		r.put(20_000, "x")
		r.await(70_000, consumer.DefaultStallLimit+820*time.Second)
		check.Equal(r, "records", r.positions("", "x"), span(1, 70_000))
	})
}

func TestHandlerWithAFixedCostGetsLargeBatches(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for name, cost := range map[string]func(call int) time.Duration{
		"1 s":   func(int) time.Duration { return time.Second },
		"2 s":   func(int) time.Duration { return 2 * time.Second },
		"20 s":  func(int) time.Duration { return 20 * time.Second },
		"noisy": func(int) time.Duration { return time.Second + time.Duration(random.Int64N(int64(2*time.Second))) },
		"a second call that looks twice as slow": func(call int) time.Duration {
			if call == 2 {
				return 4 * time.Second
			}
			return 2 * time.Second
		},
	} {
		withRig(t, []string{"x"}, func(r *rig) {
			var calls atomic.Int32
			r.put(100_000, "x")
			r.start("a", taking(func(int) time.Duration { return cost(int(calls.Add(1))) }))
			r.await(100_000, time.Hour)
			if calls.Load() > 25 {
				r.Fatalf("%s: it took %d calls", name, calls.Load())
			}
		})
	}
}

// To each shard the wait for the others looks like a fixed cost.
func TestShardsThatShareALockStillHandOverInTime(t *testing.T) {
	for _, shards := range []int{8, 64} {
		withRig(t, names(shards), func(r *rig) {
			r.put(200_000/shards, names(shards)...)
			var longest atomic.Int64
			lock := make(chan struct{}, 1)
			a := r.start("a", handler(func(_ context.Context, batch consumer.Batch) error {
				began := time.Now()
				lock <- struct{}{}
				time.Sleep(time.Duration(len(batch.Records)) * 5 * time.Millisecond)
				longest.Store(max(longest.Load(), int64(time.Since(began))))
				<-lock
				return nil
			}))
			time.Sleep(10 * time.Minute)
			check.OK(r, a.stop())
			if longest := time.Duration(longest.Load()); longest > 25*time.Second {
				r.Fatalf("with %d shards a call took %v", shards, longest)
			}
		})
	}
}

func batching(size int, bytes int64, wait time.Duration) func(*consumer.Config) {
	return func(cfg *consumer.Config) { cfg.BatchSize, cfg.BatchBytes, cfg.BatchWait = size, bytes, wait }
}

func TestBatchGoesWhenItIsFullOrHasWaited(t *testing.T) {
	withRig(t, []string{"x"}, func(r *rig) {
		var calls sizes
		w := r.start("a", calls.noting, batching(100, 0, 10*time.Minute))
		for range 25 {
			r.put(10, "x")
			time.Sleep(time.Second)
		}
		time.Sleep(9*time.Minute + 54*time.Second)
		check.Equal(r, "batches", calls.get(), []int{100, 100})
		check.Equal(r, "problems", w.Health(), nil)
		check.Equal(r, "caught up", r.status().Leases[0].LagAtMost, true)
		check.Equal(r, "checkpoint", r.stored("x").Checkpoint.Position, "200")
		time.Sleep(2 * time.Second)
		check.Equal(r, "batches", calls.get(), []int{100, 100, 50})
	})
}

func TestBatchBytesIsAMostButForOneRecord(t *testing.T) {
	withRig(t, []string{"x"}, func(r *rig) {
		for _, size := range []int{400, 400, 400, 5000, 500, 500, 1} {
			r.source.Put("x", "", make([]byte, size))
		}
		var calls sizes
		r.start("a", calls.noting, batching(0, 1000, time.Minute))
		check.Equal(r, "batches", calls.get(), []int{2, 1, 1, 2})
	})
}

func TestSlowUploadsStayFull(t *testing.T) {
	withRig(t, []string{"x"}, func(r *rig) {
		var calls sizes
		r.put(1, "x")
		r.start("a", batching(1000, 0, time.Second), taking(func(records int) time.Duration {
			calls.note(records)
			return 2*time.Second + time.Duration(records)*time.Millisecond
		}))
		time.Sleep(d)
		r.put(4000, "x")
		r.await(4001, time.Minute)
		check.Equal(r, "batches", calls.get(), []int{1, 1000, 1000, 1000, 1000})
	})
}

func TestHandoffAndTheEndOfAShardCutTheWaitShort(t *testing.T) {
	withRig(t, []string{"x"}, func(r *rig) {
		a := r.start("a", batching(100, 0, time.Hour))
		r.put(5, "x")
		r.source.AddShard("y", "x")
		r.put(3, "y")
		time.Sleep(d)
		check.Equal(r, "records of the parent", r.positions("", "x"), span(1, 5))
		check.Equal(r, "records of the child", r.positions("", "y"), nil)
		check.OK(r, a.stop())
		check.Equal(r, "checkpoint of the child", r.stored("y").Checkpoint.Position, "3")
	})
}

func TestBatchesThatTogetherExceedReadAheadGoEarly(t *testing.T) {
	for _, shards := range []int{2, 30} {
		withRig(t, names(shards), func(r *rig) {
			r.fill(50, 100<<10, names(shards)...)
			r.start("a", batching(0, 3<<20, time.Hour), readAhead(4<<20))
			r.await(shards*50-40, 2*time.Minute) // up to a budget's worth may go on waiting
		})
	}
}

func TestSlowHandlerThatWaitsForBatchesFinishesThoughItIgnoresItsContext(t *testing.T) {
	for size, limit := range map[int]time.Duration{0: 450 * time.Second, 11_000: 20 * time.Minute} {
		withRig(t, []string{"x"}, func(r *rig) {
			r.put(11_000, "x")
			r.start("a", batching(size, 0, time.Second), handler(func(_ context.Context, batch consumer.Batch) error {
				time.Sleep(time.Duration(len(batch.Records)) * 40 * time.Millisecond)
				return nil
			}))
			time.Sleep(limit)
			check.Equal(r, "checkpoint", r.stored("x").Checkpoint.Position, "11000")
		})
	}
}
