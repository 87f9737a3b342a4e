// Package consumers runs whole consumers and single readers in tests.
package consumers

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/refresher"
	"github.com/shardlease/shardlease/refresher/memory"
)

// Patience bounds every wait, on fake or real time. It is no measure of speed.
const Patience = 2 * time.Minute

// A Rig runs whole consumers on one store, and notes what they handle.
type Rig struct {
	*testing.T
	// Config is for the workers started from now on. Its handler, if any, runs before a batch is noted.
	Config consumer.Config
	// Hook, unless nil, stands between those workers and the store.
	Hook  faulty.Hook
	Store *memory.Store

	mu      sync.Mutex
	handled map[string][]consumer.Record // by shard
	losses  []string
}

// NewRig returns a rig with short leases.
func NewRig(t *testing.T) *Rig {
	r := &Rig{T: t, Store: &memory.Store{}, handled: map[string][]consumer.Record{}}
	r.Config.LeaseDuration, r.Config.Logger = 3*time.Second, zap.NewNop()
	return r
}

// A Worker is a running consumer.
type Worker struct {
	*consumer.Consumer
	Store  *faulty.Store
	cancel func()
	done   chan struct{}
	err    error
}

// Start starts a worker.
func (r *Rig) Start(sources ...consumer.Source) *Worker {
	w, cfg := &Worker{Store: &faulty.Store{Inner: r.Store}, done: make(chan struct{})}, r.Config
	w.Store.Set(r.Hook)
	cfg.Store, cfg.Sources, cfg.WorkerID = w.Store, sources, cmp.Or(cfg.WorkerID, fmt.Sprintf("%p", w))
	before := cfg.Handler
	cfg.Handler = func(ctx context.Context, batch consumer.Batch) error {
		if before != nil {
			if err := before(ctx, batch); err != nil {
				return err
			}
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.handled[batch.Shard.ID] = append(r.handled[batch.Shard.ID], batch.Records...)
		return nil
	}
	cfg.DataLost = func(_, shard string, cause error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.losses = append(r.losses, shard+": "+cause.Error())
	}
	var err error
	w.Consumer, err = consumer.New(cfg)
	check.OK(r, err)
	ctx, cancel := context.WithCancel(context.Background())
	w.cancel = cancel
	go func() {
		defer close(w.done)
		w.err = w.Run(ctx)
	}()
	r.Cleanup(func() { _ = w.Stop() })
	return w
}

// Wait returns what Run does.
func (w *Worker) Wait() error {
	select {
	case <-w.done:
		return w.err
	case <-time.After(Patience):
		return fmt.Errorf("the worker is still running after %v", Patience)
	}
}

// Stop drains the worker.
func (w *Worker) Stop() error {
	w.cancel()
	return w.Wait()
}

// Crash stops the worker without another write.
func (w *Worker) Crash() {
	w.Store.Set(faulty.FailIf(faulty.ErrInjected, func(faulty.Call) bool { return true }))
	w.cancel()
}

// Problems returns the worker's health as text.
func (w *Worker) Problems() string {
	var text strings.Builder
	for _, problem := range w.Health() {
		fmt.Fprintln(&text, problem)
	}
	return text.String()
}

// Await waits until done.
func (r *Rig) Await(what string, done func() bool) {
	r.Helper()
	for start := time.Now(); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Since(start) > Patience {
			r.Fatalf("gave up waiting for %s", what)
		}
	}
}

// AwaitHeld waits until there are this many leases, held by this many workers.
func (r *Rig) AwaitHeld(leases, workers int) {
	r.Helper()
	r.Await(fmt.Sprintf("%d leases on %d workers", leases, workers), func() bool {
		listing, _ := r.Store.List(r.Context(), leaseSpace, refresher.Consistent)
		owners := map[string]bool{}
		for _, lease := range listing.Leases {
			owners[lease.Owner] = true
		}
		return len(listing.Leases) == leases && len(owners) == workers && !owners[""]
	})
}

var leaseSpace = refresher.Space{Kind: refresher.Leases, Group: "default"}

// Checkpoint returns what is stored for a lease.
func (r *Rig) Checkpoint(key string) refresher.Checkpoint {
	lease, _ := r.Store.Get(r.Context(), leaseSpace, key)
	return lease.Checkpoint
}

// Handled returns the records of a shard so far.
func (r *Rig) Handled(shard string) []consumer.Record {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.handled[shard])
}

// Expect waits until a shard has given as many records as there are words, and checks that they are its data.
func (r *Rig) Expect(shard, words string) {
	r.Helper()
	r.Await(fmt.Sprintf("%.80q from shard %s", words, shard), func() bool { return len(r.Handled(shard)) >= len(strings.Fields(words)) })
	check.Equal(r, "records of shard "+shard, Words(r.Handled(shard)), words)
}

// Losses returns what has been reported as lost.
func (r *Rig) Losses() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Join(r.losses, "\n")
}

// Words returns the data of the records, with spaces between.
func Words(records []consumer.Record) string {
	words := make([]string, len(records))
	for i, record := range records {
		words[i] = string(record.Data)
	}
	return strings.Join(words, " ")
}
