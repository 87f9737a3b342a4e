// Package fleet runs real coordinators on one memory store and on fake time,
// for tests. Whatever a test does, it checks that no lease is taken while its
// holder's context is live, and that fencing numbers rise.
package fleet

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/internal/scale"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/refresher"
	"github.com/shardlease/shardlease/refresher/memory"
)

// A Fleet is a group of workers and a record of what they held.
type Fleet struct {
	T     *testing.T
	Store *memory.Store
	// Options and Handler are for the workers started from now on. The default
	// handler waits until it is told to stop.
	Options coordinator.Options
	Handler coordinator.Handler
	// Latency returns the time a request or a reply is under way.
	Latency func() time.Duration
	// Served, unless nil, is told of each request as the store serves it, one at a time.
	Served func(*Worker, faulty.Call, error)
	// Limits say when the group is large.
	Limits scale.Limits
	// Quiet keeps no log and no metrics, for very large fleets.
	Quiet bool
	// Tampered turns the checks off, for a test that breaks what they rest on.
	Tampered bool

	began   time.Time
	writing sync.Mutex // makes a write and its check one step

	mu       sync.Mutex
	specs    []coordinator.Spec
	workers  []*Worker
	tenures  map[string][]*Tenure
	stolen   map[string]int64 // the counter of the latest theft
	timeline []string
}

// A Tenure is one acquisition of a lease, as its handler saw it.
type Tenure struct {
	Worker       *Worker
	Fence        int64
	Began, Ended time.Time // Ended is when the handler last returned, and zero while it runs
	Context      context.Context
}

// Run runs a test on fake time, with the given number of keys. It then drains
// every worker, and prints the timeline if the test failed.
func Run(t *testing.T, keys int, test func(*Fleet)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &Fleet{
			T: t, Store: &memory.Store{}, began: time.Now(), tenures: map[string][]*Tenure{}, stolen: map[string]int64{},
			Limits:  scale.From(t.Context()),
			Latency: func() time.Duration { return 4 * time.Millisecond },
		}
		for i := range keys {
			f.specs = append(f.specs, coordinator.Spec{Key: Key(i)})
		}
		defer f.finish()
		test(f)
	})
}

// Key returns the key with the given number.
func Key(i int) string { return fmt.Sprintf("k%03d", i) }

func (f *Fleet) finish() {
	failed := f.T.Failed()
	if failed {
		f.printTimeline()
	}
	workers := f.Workers()
	for _, w := range workers {
		w.Drain()
	}
	for _, w := range workers {
		_ = w.Wait() // tests that care have asked already
	}
	if !failed && f.T.Failed() {
		f.printTimeline()
	}
}

// Note adds a line to the timeline.
func (f *Fleet) Note(format string, args ...any) {
	line := fmt.Sprintf("%9.3fs ", time.Since(f.began).Seconds()) + fmt.Sprintf(format, args...)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.timeline = append(f.timeline, line)
}

func (f *Fleet) printTimeline() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.T.Logf("timeline:\n%s", strings.Join(f.timeline, "\n"))
}

// SetSpecs replaces what the workers discover.
func (f *Fleet) SetSpecs(specs ...coordinator.Spec) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.specs = specs
}

// Specs returns what the workers discover.
func (f *Fleet) Specs() []coordinator.Spec {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.specs)
}

// Workers returns every worker that was ever started.
func (f *Fleet) Workers() []*Worker {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.workers)
}

// Rows returns a refresher that no fault touches.
func (f *Fleet) Rows(kind refresher.Kind) *refresher.Refresher {
	return refresher.New(f.Store, refresher.Space{Kind: kind, Group: "default"}, time.Second)
}

// Stored returns a lease's row.
func (f *Fleet) Stored(key string) refresher.Lease {
	f.T.Helper()
	lease, err := f.Rows(refresher.Leases).Get(f.T.Context(), key)
	check.OK(f.T, err)
	return lease
}

// Tenures returns the history of a key, oldest first.
func (f *Fleet) Tenures(key string) []Tenure {
	f.mu.Lock()
	defer f.mu.Unlock()
	var tenures []Tenure
	for _, tenure := range f.tenures[key] {
		tenures = append(tenures, *tenure)
	}
	return tenures
}

// Holders returns, for each key that is being worked on, the worker doing so.
func (f *Fleet) Holders() map[string]*Worker {
	f.mu.Lock()
	defer f.mu.Unlock()
	holders := map[string]*Worker{}
	for key, tenures := range f.tenures {
		for _, tenure := range tenures {
			if tenure.Ended.IsZero() && tenure.live() {
				holders[key] = tenure.Worker
			}
		}
	}
	return holders
}

// Counts returns how many keys each worker that has any is working on, sorted.
func (f *Fleet) Counts() []int {
	byWorker := map[*Worker]int{}
	for _, w := range f.Holders() {
		byWorker[w]++
	}
	counts := []int{}
	for _, n := range byWorker {
		counts = append(counts, n)
	}
	slices.Sort(counts)
	return counts
}

// Moves returns how many tenures began at or after a time, and the longest that
// a key waited for one of them after its previous tenure.
func (f *Fleet) Moves(since time.Time) (moves int, pause time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, tenures := range f.tenures {
		for i, tenure := range tenures {
			if tenure.Began.Before(since) {
				continue
			}
			moves++
			if i > 0 && !tenures[i-1].Ended.IsZero() {
				pause = max(pause, tenure.Began.Sub(tenures[i-1].Ended))
			}
		}
	}
	return moves, pause
}

// Await returns how long it took until done, and fails the test after limit.
func (f *Fleet) Await(what string, limit time.Duration, done func() bool) time.Duration {
	f.T.Helper()
	start := time.Now()
	for !done() {
		if time.Since(start) >= limit {
			f.T.Fatalf("%s: not within %v; the counts are %v", what, limit, f.Counts())
		}
		time.Sleep(max(20*time.Millisecond, limit/400))
	}
	return time.Since(start)
}

// AwaitCounts waits for [Fleet.Counts] to be as given.
func (f *Fleet) AwaitCounts(limit time.Duration, counts ...int) time.Duration {
	f.T.Helper()
	return f.Await(fmt.Sprint("counts ", counts), limit, func() bool { return slices.Equal(f.Counts(), counts) })
}
