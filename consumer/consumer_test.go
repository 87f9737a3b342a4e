package consumer_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap"

	"github.com/shardlease/shardlease/consumer"
	source "github.com/shardlease/shardlease/consumer/memory"
	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/refresher"
	"github.com/shardlease/shardlease/refresher/memory"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const d = 10 * time.Second

// A rig runs consumers of the stream "s" on fake time, and notes what they handle.
type rig struct {
	*testing.T
	store  *memory.Store
	source *source.Source

	mu      sync.Mutex
	handled []delivery
}

type delivery struct {
	worker, shard string
	position      int
}

type worker struct {
	*consumer.Consumer
	store *faulty.Store
	stop  func() error // drains, and returns what Run did
}

func withRig(t *testing.T, shards []string, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) { test(&rig{T: t, store: &memory.Store{}, source: source.New("s", shards...)}) })
}

// start starts a worker. Its handler, if a change gives it one, runs before the batch is noted.
func (r *rig) start(id string, changes ...func(*consumer.Config)) *worker {
	w := &worker{store: &faulty.Store{Inner: r.store}}
	cfg := consumer.Config{Store: w.store, Source: r.source, Options: coordinator.Options{WorkerID: id, Logger: zap.NewNop()}}
	for _, change := range changes {
		change(&cfg)
	}
	note := func(shard *consumer.Shard, records ...consumer.Record) {
		r.mu.Lock()
		defer r.mu.Unlock()
		for _, record := range records {
			r.handled = append(r.handled, delivery{id, shard.ID, number(record)})
		}
	}
	if handle := cfg.RecordHandler; handle != nil {
		cfg.RecordHandler = func(ctx context.Context, shard *consumer.Shard, record consumer.Record) error {
			err := handle(ctx, shard, record)
			if err == nil {
				note(shard, record)
			}
			return err
		}
	} else if handle := cfg.Handler; cfg.OpenShard == nil {
		cfg.Handler = func(ctx context.Context, batch consumer.Batch) (err error) {
			if handle != nil {
				err = handle(ctx, batch)
			}
			if err == nil {
				note(batch.Shard, batch.Records...)
			}
			return err
		}
	}
	var err error
	w.Consumer, err = consumer.New(cfg)
	check.OK(r, err)
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error, 1)
	go func() { result <- w.Run(ctx) }()
	w.stop = sync.OnceValue(func() error {
		cancel()
		return <-result
	})
	r.Cleanup(func() { _ = w.stop() })
	time.Sleep(time.Second / 2)
	return w
}

func (w *worker) crash() {
	w.store.Set(faulty.FailIf(faulty.ErrInjected, func(faulty.Call) bool { return true }))
	_ = w.stop()
}

func handler(h consumer.Handler) func(*consumer.Config) {
	return func(cfg *consumer.Config) { cfg.Handler = h }
}

func ignoreRecord(context.Context, *consumer.Shard, consumer.Record) error { return nil }

// eachRecord gives the worker a record handler.
func eachRecord(handle func(*consumer.Shard, consumer.Record) error) func(*consumer.Config) {
	return func(cfg *consumer.Config) {
		cfg.RecordHandler = func(_ context.Context, shard *consumer.Shard, record consumer.Record) error {
			return handle(shard, record)
		}
	}
}

func number(record consumer.Record) int {
	position, _ := strconv.Atoi(record.Position)
	return position
}

func names(n int) (shards []string) {
	for i := range n {
		shards = append(shards, strconv.Itoa(i))
	}
	return shards
}

// await fails unless so many records have been handled within the limit.
func (r *rig) await(records int, limit time.Duration) {
	r.Helper()
	for start := time.Now(); ; time.Sleep(limit / 500) {
		r.mu.Lock()
		handled := len(r.handled)
		r.mu.Unlock()
		if handled >= records {
			return
		}
		if time.Since(start) > limit {
			r.Fatalf("%d of %d records were handled in %v", handled, records, limit)
		}
	}
}

func (r *rig) put(n int, shards ...string) {
	for _, shard := range shards {
		for range n {
			r.source.Put(shard, "", nil)
		}
	}
	time.Sleep(time.Millisecond)
}

func (r *rig) deliveries() []delivery {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.handled)
}

// positions returns what was handled of a shard, by one worker or with "" by all.
func (r *rig) positions(worker, shard string) (positions []int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, got := range r.handled {
		if got.shard == shard && (worker == "" || got.worker == worker) {
			positions = append(positions, got.position)
		}
	}
	return positions
}

func (r *rig) stored(shard string) refresher.Lease {
	lease, err := r.store.Get(r.Context(), refresher.Space{Kind: refresher.Leases, Group: "default"}, "s/"+shard)
	check.OK(r, err)
	return lease
}

func span(first, last int) (positions []int) {
	for p := first; p <= last; p++ {
		positions = append(positions, p)
	}
	return positions
}

func TestJoinerStartsAfterWhatWasHandledNotWhatWasSaved(t *testing.T) {
	withRig(t, []string{"x", "y"}, func(r *rig) {
		r.start("a")
		r.put(100, "x", "y")
		time.Sleep(d)
		r.put(50, "x", "y")
		check.Equal(r, "saved", r.stored("y").Checkpoint.Position, "100")
		r.start("b")
		time.Sleep(time.Second)
		r.put(10, "x", "y")
		check.Equal(r, "b's records", r.positions("b", "y"), span(151, 160))
		check.Equal(r, "all records", r.positions("", "y"), span(1, 160))
	})
}

func TestHandoffWaitsForTheBatchInHand(t *testing.T) {
	withRig(t, []string{"x"}, func(r *rig) {
		a := r.start("a", handler(func(ctx context.Context, _ consumer.Batch) error {
			time.Sleep(2 * d)
			return ctx.Err()
		}))
		r.start("b")
		r.put(5, "x")
		r.put(5, "x")
		check.OK(r, a.stop())
		time.Sleep(time.Second)
		check.Equal(r, "records", r.positions("", "x"), span(1, 10))
		check.Equal(r, "b handled the last", slices.Contains(r.positions("b", "x"), 10), true)
	})
}

func TestCrashRepeatsOnlyWhatFollowsTheCheckpoint(t *testing.T) {
	withRig(t, []string{"x"}, func(r *rig) {
		a := r.start("a")
		r.put(10, "x")
		time.Sleep(d)
		r.put(5, "x")
		a.crash()
		r.start("b")
		time.Sleep(d)
		check.Equal(r, "b's records", r.positions("b", "x"), span(11, 15))
	})
}

func TestCheckpointIsWrittenOnlyWhenThePositionMoved(t *testing.T) {
	withRig(t, []string{"x"}, func(r *rig) {
		r.start("a")
		r.put(1, "x")
		time.Sleep(time.Hour)
		check.Equal(r, "writes: a take and a checkpoint", r.stored("x").Counter, 2)
	})
}

func TestFailedBatchIsRetriedWholeAndNamed(t *testing.T) {
	withRig(t, []string{"x"}, func(r *rig) {
		var mended atomic.Bool
		var calls atomic.Int32
		r.put(5, "x")
		w := r.start("a", handler(func(_ context.Context, batch consumer.Batch) error {
			if mended.Load() {
				return nil
			}
			clear(batch.Records)
			if calls.Add(1)%2 == 0 {
				panic("boom")
			}
			return errors.New("boom")
		}))
		time.Sleep(3 * d)
		check.Equal(r, "checkpoint", r.stored("x").Checkpoint.Position, refresher.TrimHorizon)
		problems := w.Health()
		check.Equal(r, "problems", len(problems), 1)
		check.Contains(r, problems[0].Key+problems[0].Err.Error(), "s/x", "boom")
		mended.Store(true)
		time.Sleep(d)
		check.Equal(r, "records", r.positions("", "x"), span(1, 5))
		check.Equal(r, "problems", w.Health(), nil)
	})
}

func TestWorkerHeldUpMidBatchStartsNoOtherAndRejoins(t *testing.T) {
	withRig(t, []string{"x"}, func(r *rig) {
		thaw := make(chan struct{})
		a := r.start("a", handler(func(context.Context, consumer.Batch) error {
			<-thaw
			return nil
		}))
		b := r.start("b")
		r.put(1, "x")
		a.store.Set(faulty.FailIf(faulty.ErrInjected, func(faulty.Call) bool { return true }))
		r.put(9, "x")
		time.Sleep(3 * d)
		a.store.Set(nil)
		close(thaw)
		time.Sleep(2 * d)
		check.Equal(r, "a's records", r.positions("a", "x"), []int{1})
		check.Equal(r, "checkpoint", r.stored("x").Checkpoint.Position, "10")
		check.OK(r, b.stop())
		time.Sleep(time.Second)
		r.put(1, "x")
		check.Equal(r, "a's records", r.positions("a", "x"), []int{1, 11})
	})
}

func TestParentsAreReadToTheirEndFirst(t *testing.T) {
	withRig(t, []string{"p", "q"}, func(r *rig) {
		r.put(3, "p", "q")
		r.source.AddShard("merged", "p", "q")
		r.put(3, "merged")
		slow := handler(func(_ context.Context, batch consumer.Batch) error {
			if batch.Shard.ID == "q" {
				time.Sleep(d / 2)
			}
			return nil
		})
		r.start("a", slow)
		r.start("b", slow)
		time.Sleep(d)
		r.source.AddShard("split", "merged")
		r.put(3, "split")
		time.Sleep(3 * time.Second)
		r.mu.Lock()
		defer r.mu.Unlock()
		var order []string
		for _, got := range r.handled {
			order = append(order, got.shard)
		}
		check.Equal(r, "records", len(order), 12)
		check.Equal(r, "order", slices.Compact(order), []string{"p", "q", "merged", "split"})
	})
}

func from(start consumer.Start) func(*consumer.Config) {
	return func(cfg *consumer.Config) { cfg.From = start }
}

func TestLatestIsPinnedOnceSoNothingAfterItIsSkipped(t *testing.T) {
	withRig(t, []string{"x"}, func(r *rig) {
		r.put(3, "x")
		check.OK(r, r.start("a", from(consumer.Latest())).stop())
		r.put(2, "x")
		check.OK(r, r.start("b", from(consumer.Latest())).stop())
		check.Equal(r, "records", r.positions("", "x"), span(4, 5))

		// Nor does a lease whose row was deleted jump to the end.
		check.OK(r, r.store.Delete(r.Context(), refresher.Space{Kind: refresher.Leases, Group: "default"}, r.stored("x")))
		r.put(1, "x")
		r.start("c", from(consumer.Latest()))
		check.Equal(r, "c's records", r.positions("c", "x"), span(4, 6))
	})
}

func TestStartAtATime(t *testing.T) {
	withRig(t, []string{"x"}, func(r *rig) {
		r.put(3, "x")
		at := time.Now()
		r.put(2, "x")
		check.Is(r, r.start("a", from(consumer.At(at.Add(time.Hour)))).stop(), refresher.ErrInvalid, "future")
		r.start("b", from(consumer.At(at)))
		check.Equal(r, "records", r.positions("", "x"), span(4, 5))
	})
}

func TestRecreatedStreamIsRefused(t *testing.T) {
	withRig(t, []string{"x"}, func(r *rig) {
		check.OK(r, r.start("a").stop())
		r.source = source.New("s", "x")
		check.Is(r, r.start("a").stop(), refresher.ErrInvalid, "created again", "shardlease reset")
	})
}

func TestGroupsAndStreamsShareAStore(t *testing.T) {
	withRig(t, []string{"t/x"}, func(r *rig) {
		other := source.New("s/t", "x") // would have the same key if names were only joined
		other.Put("x", "", nil)
		r.put(2, "t/x")
		var workers []*worker
		for _, group := range []string{"one", "two"} {
			for _, stream := range []*source.Source{r.source, other} {
				workers = append(workers, r.start(group+" "+stream.Name(), func(cfg *consumer.Config) { cfg.Group, cfg.Source = group, stream }))
			}
		}
		time.Sleep(10 * d)
		for _, w := range workers {
			check.Equal(r, "problems", w.Health(), nil)
		}
		check.Equal(r, "deliveries", r.deliveries(), []delivery{
			{"one s", "t/x", 1}, {"one s", "t/x", 2}, {"one s/t", "x", 1}, {"two s", "t/x", 1}, {"two s", "t/x", 2}, {"two s/t", "x", 1},
		})
	})
}

func TestConsumerStartsThoughAnyCallFailsOnce(t *testing.T) {
	for n := range int32(12) {
		withRig(t, []string{"x"}, func(r *rig) {
			var calls atomic.Int32
			r.put(1, "x")
			r.start("a", func(cfg *consumer.Config) {
				cfg.Store.(*faulty.Store).Set(faulty.FailIf(faulty.ErrInjected, func(faulty.Call) bool { return calls.Add(1) == n+1 }))
			})
			time.Sleep(2 * time.Second)
			check.Equal(r, "records", r.positions("", "x"), []int{1})
		})
	}
}
