package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/health"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/metrics"
	"github.com/shardlease/shardlease/refresher"
	"github.com/shardlease/shardlease/refresher/memory"
	"github.com/shardlease/shardlease/renewer"
)

func manual(cfg *consumer.Config) { cfg.ManualAck = true }

func measuredBy(m *metrics.Memory) func(*consumer.Config) {
	return func(cfg *consumer.Config) { cfg.Metrics = m }
}

func (w *worker) reports(words string) bool {
	return slices.ContainsFunc(w.Health(), func(p health.Problem) bool {
		return strings.Contains(fmt.Sprint(p.Key, " ", p.What, " ", p.Err), words)
	})
}

// batches returns a handler that hands its batches to the test.
func batches() (func(*consumer.Config), <-chan consumer.Batch) {
	got := make(chan consumer.Batch, 100)
	return handler(func(_ context.Context, batch consumer.Batch) error {
		batch.Records = slices.Clone(batch.Records) // the rig has yet to read them
		got <- batch
		return nil
	}), got
}

func has(batch consumer.Batch, position string) bool {
	return slices.ContainsFunc(batch.Records, func(r consumer.Record) bool { return r.Position == position })
}

func TestBlockedHandlerKeepsItsLeasesAndMemoryStaysFlat(t *testing.T) {
	var shards []string
	for i := range 40 {
		shards = append(shards, fmt.Sprint(i))
	}
	withRig(t, shards, func(r *rig) {
		const budget = 4 << 20
		for _, shard := range shards {
			for range 20 {
				r.source.Put(shard, "", make([]byte, 100<<10))
			}
		}
		unblock, m := make(chan struct{}), &metrics.Memory{}
		r.start("a", measuredBy(m), func(cfg *consumer.Config) { cfg.ReadAhead = budget }, handler(func(context.Context, consumer.Batch) error {
			<-unblock
			return nil
		}))
		time.Sleep(10 * d)
		buffered := func() float64 { return m.Value(metrics.BufferedBytes, metrics.Labels{Group: "default"}) }
		if buffered() > budget || buffered() < budget/2 {
			r.Fatalf("%v bytes are buffered", buffered())
		}
		close(unblock)
		time.Sleep(d)
		for _, shard := range shards {
			check.Equal(r, "records", r.positions("", shard), span(1, 20))
		}
		check.Equal(r, "takes and bytes left", []float64{m.Value(metrics.LeasesTaken, metrics.Labels{Group: "default"}), buffered()}, []float64{40, 0})
	})
}

func TestFailingRecordIsRetriedAndSkippedOnlyByChoice(t *testing.T) {
	for failures, want := range map[int32][]int{2: span(1, 5), 4: span(1, 5), 1000: {1, 2, 4, 5}} {
		withRig(t, []string{"x"}, func(r *rig) {
			r.put(5, "x")
			var failed, letters atomic.Int32
			poison := errors.New("poison")
			r.start("a", handler(func(_ context.Context, batch consumer.Batch) error {
				if has(batch, "3") && failed.Add(1) <= failures {
					check.Equal(r, "the checkpoint has passed it", r.stored("x").Checkpoint.Position == "3", false)
					return poison
				}
				return nil
			}), func(cfg *consumer.Config) {
				cfg.Attempts, cfg.CheckpointEvery = 3, 10*time.Millisecond
				cfg.DeadLetter = func(_ context.Context, _ *consumer.Shard, record consumer.Record, cause error) error {
					check.Is(r, cause, poison)
					check.Equal(r, "the dead letter", record.Position, "3")
					if letters.Add(1) == 1 {
						return errors.New("the queue is down")
					}
					return nil
				}
			})
			time.Sleep(d)
			check.Equal(r, "records", r.positions("", "x"), want)
			check.Equal(r, "calls of DeadLetter", int(letters.Load()), 2*(5-len(want)))
			check.Equal(r, "checkpoint", r.stored("x").Checkpoint.Position, "5")
		})
	}
}

func TestCheckpointNeverPassesAnUnacknowledgedRecord(t *testing.T) {
	withRig(t, []string{"x"}, func(r *rig) {
		r.put(10, "x")
		collect, got := batches()
		a := r.start("a", manual, collect, func(cfg *consumer.Config) { cfg.StallLimit = 2 * d })
		batch := <-got
		for _, record := range slices.Backward(slices.Delete(batch.Records, 3, 4)) {
			check.OK(r, batch.Shard.Ack(record))
		}
		time.Sleep(4 * d)
		check.Equal(r, "named", a.reports("the record after 3"), true)
		a.store.Dead.Store(true)
		r.start("b", manual, collect, func(cfg *consumer.Config) { cfg.HandoffTimeout = time.Second })
		next := <-got
		check.Equal(r, "the next owner's first record", next.Records[0].Position, "4")
		check.Is(r, next.Shard.Ack(batch.Records[0]), refresher.ErrInvalid, "not delivered under this hold")
	})
}

func TestHandoffAndChildrenWaitForOutstandingAcknowledgements(t *testing.T) {
	withRig(t, []string{"x"}, func(r *rig) {
		collect, got := batches()
		a := r.start("a", manual, collect)
		r.start("b", manual, collect)
		r.put(1, "x")
		first := <-got
		time.AfterFunc(d, func() { check.OK(r, first.Shard.Ack(first.Records...)) })
		check.OK(r, a.stop())
		check.Equal(r, "checkpoint", r.stored("x").Checkpoint.Position, "1")

		r.put(1, "x")
		r.source.AddShard("child", "x")
		r.put(1, "child")
		last := <-got
		time.Sleep(3 * d)
		check.Equal(r, "batches while the parent's record is outstanding", len(got), 0)
		check.OK(r, last.Shard.Ack(last.Records...))
		child := <-got
		check.OK(r, child.Shard.Ack(child.Records...))
		check.Equal(r, "records", r.positions("", "x"), span(1, 2))
	})
}

// A flusher keeps its shard's records until it is closed.
type flusher struct {
	shard *consumer.Shard
	kept  []consumer.Record
	note  func(string)
}

func (f *flusher) Handle(_ context.Context, batch consumer.Batch) error {
	f.kept = append(f.kept, batch.Records...)
	return nil
}

func (f *flusher) Close(_ context.Context, reason consumer.Reason) error {
	f.note(fmt.Sprint(f.shard.ID, " ", reason, " with ", len(f.kept)))
	return f.shard.Ack(f.kept...)
}

func TestShardHandlerIsToldOfEachStage(t *testing.T) {
	withRig(t, []string{"x"}, func(r *rig) {
		events := make(chan string, 10)
		var opens atomic.Int32
		stateful := func(cfg *consumer.Config) {
			cfg.ManualAck = true
			cfg.OpenShard = func(_ context.Context, shard *consumer.Shard) (consumer.ShardHandler, error) {
				if opens.Add(1) == 1 {
					panic("the first time")
				}
				return &flusher{shard: shard, note: func(event string) { events <- event }}, nil
			}
		}
		a := r.start("a", stateful)
		r.put(3, "x")
		check.OK(r, a.stop())
		b := r.start("b", stateful)
		r.put(2, "x")
		r.source.AddShard("y", "x")
		time.Sleep(3 * time.Second)
		b.store.Dead.Store(true)
		check.Equal(r, "events", []string{<-events, <-events, <-events}, []string{"x asked for with 3", "x ended with 2", "y lost with 0"})
	})
}

// A lateFlusher cannot close an ended shard, and acknowledges a while after it is asked to.
type lateFlusher struct{ flusher }

func (f *lateFlusher) Close(ctx context.Context, reason consumer.Reason) error {
	if reason == consumer.Ended {
		return faulty.ErrInjected
	}
	time.AfterFunc(d, func() { _ = f.flusher.Close(ctx, reason) })
	return nil
}

func TestHandoffWaitsForAcknowledgementsWhenAnEndedShardCannotBeClosed(t *testing.T) {
	withRig(t, []string{"x"}, func(r *rig) {
		a := r.start("a", manual, func(cfg *consumer.Config) {
			cfg.OpenShard = func(_ context.Context, shard *consumer.Shard) (consumer.ShardHandler, error) {
				return &lateFlusher{flusher{shard: shard, note: func(string) {}}}, nil
			}
		})
		r.put(3, "x")
		r.source.AddShard("y", "x")
		time.Sleep(d)
		check.OK(r, a.stop())
		check.Equal(r, "checkpoint", r.stored("x").Checkpoint.Position, "3")
	})
}

func TestPreparedCheckpointIsShownToTheNextOwner(t *testing.T) {
	withRig(t, []string{"x"}, func(r *rig) {
		r.put(10, "x")
		collect, got := batches()
		quick := func(cfg *consumer.Config) { cfg.HandoffTimeout = time.Second }
		a := r.start("a", manual, collect, quick)
		batch, ctx := <-got, r.Context()
		check.OK(r, batch.Shard.Checkpoint(ctx, batch.Records[1]))
		check.Is(r, batch.Shard.Prepare(ctx, batch.Records[0], nil), refresher.ErrInvalid)
		check.Is(r, batch.Shard.Prepare(ctx, batch.Records[9], make([]byte, 1<<20)), refresher.ErrInvalid)
		check.OK(r, batch.Shard.Prepare(ctx, batch.Records[9], []byte("upload 7")))
		a.crash()

		r.start("b", manual, collect)
		batch = <-got
		pending := &refresher.Pending{Position: "10", State: []byte("upload 7")}
		check.Equal(r, "first record", batch.Records[0].Position, "3")
		check.Equal(r, "pending", batch.Shard.Pending(), pending)
		check.OK(r, batch.Shard.Checkpoint(ctx, batch.Records[6]))
		check.Equal(r, "pending at 9", r.stored("x").Pending, pending)
		check.OK(r, batch.Shard.Checkpoint(ctx, batch.Records[7]))
		check.Equal(r, "pending at 10", r.stored("x").Pending, nil)
	})
}

func TestStalledHandlerIsCancelledAndIfDeafLosesItsShard(t *testing.T) {
	for _, deaf := range []bool{false, true} {
		withRig(t, []string{"x"}, func(r *rig) {
			var once sync.Once
			unstick, cause := make(chan struct{}), make(chan error, 1)
			defer close(unstick)
			a := r.start("a", handler(func(ctx context.Context, _ consumer.Batch) (err error) {
				once.Do(func() {
					<-ctx.Done()
					if cause <- context.Cause(ctx); deaf {
						<-unstick
					}
					err = ctx.Err()
				})
				return err
			}))
			r.start("b")
			r.put(1, "x")
			check.Is(r, <-cause, consumer.ErrStalled)
			time.Sleep(5 * time.Second)
			check.Equal(r, "named", a.reports("stalled"), deaf)
			time.Sleep(time.Minute)
			check.Equal(r, "handled by", r.deliveries(), []delivery{{map[bool]string{false: "a", true: "b"}[deaf], "x", 1}})
		})
	}
}

// counting returns a handler that adds each record to a counter, two to a transaction.
func counting(store *memory.Store, counter *atomic.Int32, send func(commit func() error) error) func(*consumer.Config) {
	return handler(func(ctx context.Context, batch consumer.Batch) error {
		for pair := range slices.Chunk(batch.Records, 2) {
			if err := batch.Shard.Commit(ctx, pair[len(pair)-1], func(_ context.Context, space refresher.Space, old, next refresher.Lease) error {
				return send(func() error {
					err := store.Swap(context.Background(), space, old, next)
					if err == nil {
						counter.Add(int32(len(pair)))
					}
					return err
				})
			}); err != nil {
				return err
			}
		}
		return nil
	})
}

// Each transaction meets one of these fates, and so do the writes that settle it.
func TestCounterStaysExactWhateverBecomesOfATransaction(t *testing.T) {
	for seed := range uint64(40) {
		withRig(t, []string{"x", "y"}, func(r *rig) {
			var mu sync.Mutex
			var late sync.WaitGroup
			var counter atomic.Int32
			var healed atomic.Bool
			random := rand.New(rand.NewPCG(seed, 0))
			roll := func(n int) int {
				mu.Lock()
				defer mu.Unlock()
				return random.IntN(n)
			}
			unreliable := func(send func() error) error {
				switch fate := roll(6); {
				case healed.Load() || fate > 2:
					return send()
				case fate == 0:
					_ = send()
				case fate == 1:
					late.Go(func() {
						time.Sleep(time.Duration(roll(1+roll(20_000))) * time.Millisecond)
						_ = send()
					})
				}
				return faulty.ErrInjected
			}
			var workers []*worker
			for i := range 12 {
				w := r.start(fmt.Sprint("w", i), counting(r.store, &counter, unreliable), func(cfg *consumer.Config) {
					cfg.CheckpointEvery, cfg.StallLimit, cfg.HandoffTimeout = 300*time.Millisecond, 2*time.Second, time.Duration(1+roll(3000))*time.Millisecond
					cfg.Renewal = renewer.Mode(1 + seed%2)
				})
				w.store.Set(func(_ context.Context, c faulty.Call) error {
					if c.Op == faulty.Swap && c.Space.Kind == refresher.Leases {
						return unreliable(c.Send)
					}
					return c.Send()
				})
				r.put(7, "x", "y")
				time.Sleep(time.Duration(roll(4000)) * time.Millisecond)
				if workers = append(workers, w); len(workers) > 2 {
					workers[0].store.Dead.Store(roll(2) == 0)
					_ = workers[0].stop()
					workers = workers[1:]
				}
			}
			healed.Store(true)
			synctest.Wait() // for a call that has just drawn its fate
			late.Wait()
			time.Sleep(9 * d)
			check.Equal(r, fmt.Sprint("the counter with seed ", seed), counter.Load(), 12*7*2)
		})
	}
}

// inDoubt returns a batch of ten, of which five are committed without the handler knowing.
func inDoubt(r *rig) (batch consumer.Batch, commit func(int) error) {
	r.put(10, "x")
	collect, got := batches()
	r.start("a", manual, collect, func(cfg *consumer.Config) { cfg.HandoffTimeout = time.Second })
	batch = <-got
	ctx, cancel := context.WithCancel(r.Context())
	err := batch.Shard.Commit(ctx, batch.Records[4], func(ctx context.Context, space refresher.Space, old, next refresher.Lease) error {
		defer cancel()
		return errors.Join(r.store.Swap(ctx, space, old, next), faulty.ErrInjected)
	})
	check.Is(r, err, faulty.ErrInjected)
	return batch, func(n int) error { return batch.Shard.Commit(r.Context(), batch.Records[n-1], r.store.Swap) }
}

func TestCommitInDoubtIsNeverUndoneRepeatedOrAllowedToUndo(t *testing.T) {
	withRig(t, []string{"x"}, func(r *rig) {
		batch, commit := inDoubt(r)
		check.OK(r, batch.Shard.Checkpoint(r.Context(), batch.Records[0]))
		check.Equal(r, "checkpoint", r.stored("x").Checkpoint.Position, "5")
		check.Is(r, commit(10), refresher.ErrInvalid, "had committed")
		check.Is(r, commit(5), refresher.ErrInvalid, "reached it already")
		check.OK(r, commit(10))
	})
	withRig(t, []string{"x"}, func(r *rig) {
		batch, _ := inDoubt(r)
		check.OK(r, batch.Shard.Ack(batch.Records[:7]...))
		check.OK(r, batch.Shard.Prepare(r.Context(), batch.Records[9], nil))
		check.Equal(r, "checkpoint and pending", r.stored("x").Checkpoint.Position+" "+r.stored("x").Pending.Position, "7 10")
	})
}
