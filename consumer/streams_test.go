package consumer_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shardlease/shardlease/consumer"
	source "github.com/shardlease/shardlease/consumer/memory"
	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/metrics"
	"github.com/shardlease/shardlease/refresher"
)

func (r *rig) status() coordinator.Status {
	status, err := coordinator.ReadStatus(r.Context(), r.store, "")
	check.OK(r, err)
	return status
}

func (r *rig) counts() (counts []int) {
	for _, w := range r.status().Workers {
		counts = append(counts, w.Leases)
	}
	slices.Sort(counts)
	return counts
}

func (r *rig) states() (states []string) {
	for _, lease := range r.status().Leases {
		states = append(states, lease.Key+" "+lease.State)
	}
	return states
}

// edited is a source whose listing a test can change.
type edited struct {
	*source.Source
	hidden atomic.Pointer[[]string]
}

func (e *edited) hide(ids ...string) { e.hidden.Store(&ids) }

func (e *edited) Shards(ctx context.Context) ([]consumer.ShardInfo, error) {
	shards, err := e.Source.Shards(ctx)
	return slices.DeleteFunc(shards, func(s consumer.ShardInfo) bool { return slices.Contains(*e.hidden.Load(), s.ID) }), err
}

func TestFinishedParentNeverRunsAgain(t *testing.T) {
	withRig(t, []string{"p"}, func(r *rig) {
		listing := &edited{Source: r.source}
		listing.hide("c1", "c2")
		r.put(2, "p")
		r.source.AddShard("c1", "p")
		r.source.AddShard("c2", "p")
		r.put(1, "c1", "c2")
		r.start("a", func(cfg *consumer.Config) { cfg.Source = listing })
		for _, step := range []struct{ hidden, want []string }{
			{[]string{"c2"}, []string{"s/c1 held", "s/p finished"}},
			{nil, []string{"s/c1 held", "s/c2 held", "s/p finished"}},
			{[]string{"p"}, []string{"s/c1 held", "s/c2 held"}},
			{nil, []string{"s/c1 held", "s/c2 held"}}, // a stale list
		} {
			listing.hide(step.hidden...)
			time.Sleep(8 * d)
			check.Equal(r, "leases", r.states(), step.want)
		}
		check.Equal(r, "deliveries", len(r.deliveries()), 4)
	})
}

func TestCrashJustAfterFinishingAShard(t *testing.T) {
	withRig(t, []string{"p"}, func(r *rig) {
		a := r.start("z")
		r.start("b")
		a.store.Set(func(_ context.Context, c faulty.Call) error {
			a.store.Dead.Store(c.Next.Finished() || a.store.Dead.Load())
			return c.Send()
		})
		r.source.AddShard("c", "p")
		r.put(1, "c")
		time.Sleep(d + 2*time.Second)
		check.Equal(r, "deliveries", r.deliveries(), []delivery{{"b", "c", 1}})
	})
}

func TestSplitLeavesTwoReadableShardsEach(t *testing.T) {
	shards := []string{"0", "1", "2", "3"}
	withRig(t, shards, func(r *rig) {
		for _, id := range shards {
			r.start(id)
		}
		time.Sleep(d)
		for _, id := range shards {
			r.source.AddShard(id+"a", id)
			r.source.AddShard(id+"b", id)
		}
		time.Sleep(4 * time.Second)
		check.Equal(r, "counts", r.counts(), []int{2, 2, 2, 2})
	})
}

func TestLagAndUnownedAgeRiseAndFinishedShardsLeaveTheMetrics(t *testing.T) {
	withRig(t, []string{"a", "b", "c"}, func(r *rig) {
		m, unblock := &metrics.Memory{}, make(chan struct{})
		defer close(unblock)
		r.start("w", measuredBy(m), func(cfg *consumer.Config) { cfg.MaxLeases = 2 }, handler(func(_ context.Context, batch consumer.Batch) error {
			if batch.Shard.ID == "a" {
				<-unblock
			}
			return nil
		}))
		value := func(name metrics.Name, key string) float64 {
			return m.Value(name, metrics.Labels{Group: "default", Lease: key})
		}
		r.source.Put("b", "key", []byte("data"))
		r.put(1, "a", "b")
		time.Sleep(2 * time.Minute)
		check.Equal(r, "b's records, bytes and lag", []float64{value(metrics.RecordsHandled, "s/b"), value(metrics.BytesHandled, "s/b"), value(metrics.ShardLag, "s/b")}, []float64{2, 7, 0})
		for _, rising := range []float64{value(metrics.ShardLag, "s/a"), value(metrics.WorkerLag, ""), value(metrics.UnownedAge, "")} {
			check.Equal(r, "it is over a minute", rising > 60, true)
		}
		r.source.AddShard("d", "b")
		time.Sleep(d)
		check.Equal(r, "b's records", value(metrics.RecordsHandled, "s/b"), 0)
	})
}

func TestStreamsAreAddedAndRemovedWhileRunningAndBalancedTogether(t *testing.T) {
	withRig(t, []string{"x"}, func(r *rig) {
		second, third := source.New("t", "y"), source.New("u", "z1", "z2")
		both := func(cfg *consumer.Config) { cfg.Sources = []consumer.Source{second} }
		workers := []*worker{r.start("a", both), r.start("b", both)}
		put := func() {
			r.source.Put("x", "", nil)
			second.Put("y", "", nil)
			third.Put("z1", "", nil)
			time.Sleep(d)
		}
		put()
		check.Equal(r, "counts", r.counts(), []int{1, 1})
		for _, w := range workers {
			check.OK(r, w.Add(r.Context(), third))
			put()
		}
		check.Equal(r, "counts", r.counts(), []int{2, 2})
		check.Is(r, workers[0].Add(r.Context(), third), refresher.ErrInvalid, "twice")
		check.Is(r, workers[0].Remove("nothing"), refresher.ErrInvalid, "does not consume")

		for _, w := range workers {
			check.OK(r, w.Remove("u"))
			time.Sleep(3 * time.Second)
			put()
		}
		check.Equal(r, "leases", r.states(), []string{"s/x held", "t/y held", "u/z1 free", "u/z2 free"})
		check.Equal(r, "counts", r.counts(), []int{1, 1})
		check.Equal(r, "records of the removed stream", r.positions("", "z1"), span(1, 4))

		check.OK(r, workers[1].Add(r.Context(), third))
		put()
		for _, shard := range []string{"x", "y", "z1"} {
			check.Equal(r, "records of "+shard, r.positions("", shard), span(1, 6))
		}
		for _, w := range workers {
			check.Equal(r, "problems", w.Health(), nil)
		}
	})
}

func TestWrongSettingsAreRefusedByName(t *testing.T) {
	withRig(t, nil, func(r *rig) {
		for words, spoil := range map[string]func(*consumer.Config){
			"source":            func(c *consumer.Config) { c.Source = nil },
			"it is nil":         func(c *consumer.Config) { c.Sources = []consumer.Source{nil} },
			"given twice":       func(c *consumer.Config) { c.Sources = []consumer.Source{c.Source} },
			"either Handler":    func(c *consumer.Config) { c.Handler = nil },
			"stall limit":       func(c *consumer.Config) { c.StallLimit = 5 },
			"read-ahead of 64 ": func(c *consumer.Config) { c.ReadAhead = 64 },
			"needs DeadLetter":  func(c *consumer.Config) { c.Attempts = 3 },
			"Attempts -1":       func(c *consumer.Config) { c.Attempts = -1 },
			"Concurrency -1":    func(c *consumer.Config) { c.Concurrency = -1 },
			"Concurrency 10001": func(c *consumer.Config) { c.Concurrency = consumer.MaxConcurrency + 1 },
			"BatchSize -1":      func(c *consumer.Config) { c.BatchSize = -1 },
			"BatchBytes -1":     func(c *consumer.Config) { c.BatchBytes = -1 },
			"to ReadAhead":      func(c *consumer.Config) { c.BatchBytes = consumer.DefaultReadAhead + 1 },
			"BatchWait -1s":     func(c *consumer.Config) { c.BatchWait = -time.Second },
			"BatchWait 25h":     func(c *consumer.Config) { c.BatchWait = 25 * time.Hour },
			"or OpenShard":      func(c *consumer.Config) { c.RecordHandler = ignoreRecord },
			"takes no batches":  func(c *consumer.Config) { c.Handler, c.RecordHandler, c.BatchSize = nil, ignoreRecord, 5 },
		} {
			cfg := consumer.Config{Store: r.store, Source: r.source, Handler: func(context.Context, consumer.Batch) error { return nil }}
			spoil(&cfg)
			_, err := consumer.New(cfg)
			check.Is(r, err, refresher.ErrInvalid, words)
		}
	})
}

func TestOfTwoAddsOfOneNameOneIsRefused(t *testing.T) {
	withRig(t, []string{"a"}, func(r *rig) {
		w := r.start("w")
		w.store.Set(func(_ context.Context, c faulty.Call) error {
			time.Sleep(time.Millisecond)
			return c.Send()
		})
		other, results := source.New("t", "a"), make(chan error)
		for range 2 {
			go func() { results <- w.Add(r.Context(), other) }()
		}
		first, second := <-results, <-results
		check.Equal(r, "just one succeeded", first == nil != (second == nil), true)
		check.Is(r, errors.Join(first, second), refresher.ErrInvalid, "given twice")
	})
}
