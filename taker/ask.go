package taker

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/refresher"
)

const (
	// maxWants bounds a roster row, and the number of rows being watched.
	maxWants   = 64
	watchEvery = 100 * time.Millisecond
)

// asks is what this worker is asking for.
type asks struct {
	mu    sync.Mutex
	queue []refresher.Want // the first maxWants are published
	// watched has an entry for each running watch: zero while its want is
	// published, and then the time at which to give up.
	watched map[refresher.Want]time.Time
	// resolved is when a want last came to an end, for good or ill.
	resolved time.Time
}

func (a *asks) state() (outstanding bool, resolved time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.queue) > 0, a.resolved
}

// ask replaces the queue.
func (t *Taker) ask(ctx context.Context, wants []refresher.Want) {
	wants = slices.DeleteFunc(slices.Clone(wants), func(want refresher.Want) bool { return t.refuseStuck(ctx, want.Key) != nil })
	t.asks.mu.Lock()
	defer t.asks.mu.Unlock()
	t.asks.queue = wants
	t.publishWants(ctx)
}

func (t *Taker) dropAsks() {
	t.asks.mu.Lock()
	defer t.asks.mu.Unlock()
	t.asks.queue = nil
	t.renewer.Publish(func(w *refresher.Worker) { w.Wants = nil })
}

// publishWants publishes and watches the head of the queue. The caller holds asks.mu.
func (t *Taker) publishWants(ctx context.Context) {
	a := &t.asks
	if t.draining() {
		a.queue = nil
	}
	head := append([]refresher.Want(nil), a.queue[:min(len(a.queue), maxWants)]...)
	t.renewer.Publish(func(w *refresher.Worker) { w.Wants = head })
	// The holder may have begun a handoff for a want that is now withdrawn, so its watch lingers.
	for want, until := range a.watched {
		if until.IsZero() {
			a.watched[want] = time.Now().Add(t.beat())
		}
	}
	for _, want := range head {
		if _, running := a.watched[want]; !running {
			t.wg.Go(func() { t.watch(ctx, want) })
		}
		a.watched[want] = time.Time{}
	}
}

// watch takes a wanted lease as soon as it is released.
func (t *Taker) watch(ctx context.Context, want refresher.Want) {
	for pace.Sleep(ctx, watchEvery) && t.stillWatching(want) {
		lease, err := t.renewer.Leases().Get(ctx, want.Key)
		switch {
		case err != nil && !refresher.Moved(err):
			t.note(ctx, taking, err)
			continue
		case err == nil && (lease.Owner == want.Holder || lease.Owner == "" && lease.ReleasedFor != "" && lease.ReleasedFor != t.key):
			continue
		case err == nil && lease.Owner == "" && !lease.Closed():
			_ = t.take(ctx, lease, "handed over") // on failure the worker is still below its share, and plans again
		}
		t.resolve(ctx, want)
		return
	}
}

func (t *Taker) stillWatching(want refresher.Want) bool {
	t.asks.mu.Lock()
	defer t.asks.mu.Unlock()
	if until := t.asks.watched[want]; t.draining() || !until.IsZero() && time.Now().After(until) {
		delete(t.asks.watched, want)
		return false
	}
	return true
}

func (t *Taker) resolve(ctx context.Context, want refresher.Want) {
	a := &t.asks
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.watched, want)
	if i := slices.Index(a.queue, want); i >= 0 {
		a.queue = slices.Delete(a.queue, i, i+1)
		a.resolved = time.Now()
	}
	t.publishWants(ctx)
	t.seekBell.Ring()
}
