package taker

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/refresher"
)

const (
	// A lease that was asked for and is still free after this long is taken back.
	takeBackAfter = time.Second
	// A drain stops waiting for others when none has asked for this long.
	drainPatience = 8 * time.Second
)

// gifts is what this worker is giving away.
type gifts struct {
	mu      sync.Mutex
	leaving map[string]bool
	// ignored holds the counters of askers that left a lease lying.
	ignored map[string]int64
	// last is when a drain began or a lease was last given.
	last time.Time
	// hurryUntil is how long an asker with a full list may be about to ask for more.
	hurryUntil time.Time
}

func (g *gifts) touch() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.last = time.Now()
}

func (g *gifts) recent() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return time.Since(g.last) <= drainPatience
}

func (g *gifts) moreComing() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return time.Now().Before(g.hurryUntil)
}

// give starts the handoffs that the roster calls for.
func (t *Taker) give(ctx context.Context) {
	g := &t.gifts
	g.mu.Lock()
	defer g.mu.Unlock()
	// Counted before the view is taken, a release in between errs towards giving less.
	leaving := t.stillLeaving()
	v := t.view()
	v.workers[v.me].Held -= leaving
	maps.DeleteFunc(g.ignored, func(asker string, counter int64) bool { return t.roster.counter(asker) != counter })
	staying := func(key string) bool {
		_, held := t.renewer.CurrentlyHeldLease(key)
		return held && !g.leaving[key]
	}
	for _, key := range v.lead().Unwanted {
		if staying(key) {
			t.handOver(ctx, Grant{Key: key, Retire: true})
		}
	}
	for _, move := range v.lead().Trades {
		if move.From == t.key && refresher.IsKCLWorker(move.To) && staying(move.Key) {
			t.handOver(ctx, Grant{Key: move.Key, Asker: move.To})
		}
	}
	for _, key := range t.renewer.HeldOutOfScope() {
		if staying(key) {
			t.handOver(ctx, Grant{Key: key})
		}
	}
	meet := func(workers []Worker, total, me int) {
		for _, grant := range Grants(workers, total, me, func(grant Grant) bool {
			_, ignored := g.ignored[grant.Asker]
			return !ignored && staying(grant.Key)
		}) {
			t.handOver(ctx, grant)
			if len(v.members[grant.Asker].row.Worker.Wants) >= maxWants {
				g.hurryUntil = time.Now().Add(t.beat())
			}
		}
	}
	meet(v.workers, v.total, v.me)
	// In another pool this worker has no share, so only the asker's counts.
	for _, p := range v.otherPools() {
		meet(append(slices.Clone(p.workers), Worker{Key: t.key, Standing: Leaving, Held: v.self().Held}), p.total, len(p.workers))
	}
}

// stillLeaving counts the held leases whose handoff has begun. The caller holds gifts.mu.
func (t *Taker) stillLeaving() (n int) {
	for key := range t.gifts.leaving {
		if _, held := t.renewer.CurrentlyHeldLease(key); held {
			n++
		}
	}
	return n
}

// handOver needs gifts.mu.
func (t *Taker) handOver(ctx context.Context, grant Grant) {
	g := &t.gifts
	g.leaving[grant.Key], g.last = true, time.Now()
	t.wg.Go(func() {
		t.host.HandOver(ctx, grant)
		g.mu.Lock()
		delete(g.leaving, grant.Key)
		g.mu.Unlock()
		if grant.Asker == "" {
			t.renewer.Mark()
		} else if pace.Sleep(ctx, takeBackAfter) && !t.draining() {
			t.takeBack(ctx, grant)
		}
	})
}

// takeBack resumes a lease that its asker has not come for. If that fails, the
// lease is free, and is found by whoever is below its share.
func (t *Taker) takeBack(ctx context.Context, grant Grant) {
	lease, err := t.renewer.Leases().Get(ctx, grant.Key)
	if err != nil || lease.Owner != "" || lease.Closed() {
		return
	}
	t.gifts.mu.Lock()
	t.gifts.ignored[grant.Asker] = t.roster.counter(grant.Asker)
	t.gifts.mu.Unlock()
	_ = t.take(ctx, lease, "taken back from an asker that did not come")
}

// couldRelieve reports whether a pool could take one of the leases held.
func (t *Taker) couldRelieve(p pool) bool {
	for _, held := range t.renewer.CurrentlyHeldLeases() {
		if p.covers(held.Lease) {
			return slices.ContainsFunc(p.workers, Worker.hasRoom)
		}
	}
	return false
}

// drained reports whether a drain has nothing more to gain from waiting.
func (t *Taker) drained(v view) bool {
	t.gifts.mu.Lock()
	defer t.gifts.mu.Unlock()
	allAskedFor := t.stillLeaving() >= t.renewer.Status().Held
	anyTaker := slices.ContainsFunc(v.workers, Worker.hasRoom) || slices.ContainsFunc(v.otherPools(), t.couldRelieve)
	return allAskedFor || !anyTaker || time.Since(t.gifts.last) > drainPatience
}
