package taker

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/shardlease/shardlease/internal/batch"
	"github.com/shardlease/shardlease/refresher"
)

// ErrReset is returned by [Taker.Run] when the group is being reset. The worker is
// then to release its leases, and leave until that is over.
var ErrReset = errors.New("the group is being reset")

// requests are what operators have asked of the workers.
type requests struct {
	drained map[string]bool // by process
	rows    []refresher.Lease
}

// noteRequests takes in what operators have asked for. Every take follows from a
// consistent listing of the roster, so none is planned once a reset has begun.
func (t *Taker) noteRequests(ctx context.Context, roster refresher.Listing, freshness refresher.Freshness) error {
	found := requests{drained: roster.Drained()}
	for _, row := range roster.Leases {
		if row.Concerns() != "" {
			found.rows = append(found.rows, row)
		}
	}
	t.requests.Store(&found)
	switch {
	case roster.Reset() == "":
		return nil
	case freshness == refresher.Eventual: // it may be over
		return t.readRoster(ctx, refresher.Consistent)
	}
	t.stop(ErrReset)
	return ErrReset
}

func (t *Taker) askedToDrain(key string) bool {
	return t.requests.Load().drained[refresher.ParseIdentity(key).Process]
}

// othersSuffice reports whether the workers that were not asked to drain have room for every
// lease: those of this pool, or else of all the pools that have one of its prefixes.
func (t *Taker) othersSuffice(v view) bool {
	room := t.roomAmong(v.workers)
	if room >= max(v.total, 1) {
		return true
	}
	need, covered := v.held, map[string]bool{}
	prefixes := t.renewer.Scope().Prefixes
	for _, p := range v.otherPools() {
		shared := slices.DeleteFunc(slices.Clone(prefixes), func(prefix string) bool { return !p.has(prefix) })
		theirs := t.roomAmong(p.workers)
		if len(shared) == 0 || theirs == 0 {
			continue
		}
		room += theirs
		need += max(p.total, p.held())
		for _, prefix := range shared {
			covered[prefix] = true
		}
	}
	return len(covered) == len(prefixes) && room >= max(need, 1)
}

// roomAmong returns how many leases the workers can hold, but for those that were asked to drain.
func (t *Taker) roomAmong(workers []Worker) (room int) {
	const unlimited = 1 << 20
	for _, w := range workers {
		if w.Standing == Open && !t.askedToDrain(w.Key) {
			room += cmp.Or(w.Max, unlimited)
		}
	}
	return room
}

// standBy keeps a worker that was asked to drain empty, for as long as the others can do the work.
func (t *Taker) standBy() {
	switch idle := t.askedToDrain(t.key) && t.othersSuffice(t.view()); {
	case idle == t.draining() || t.stopping.Load():
	case idle:
		t.cfg.Logger.Info("draining, as an operator asked")
		t.invite()
	default:
		t.cfg.Logger.Info("taking leases again")
		t.renewer.Publish(func(w *refresher.Worker) {
			if !t.stopping.Load() {
				w.State = refresher.Active
			}
		})
	}
}

// dropRequests deletes the requests to processes that have left the roster.
func (l *leader) dropRequests(ctx context.Context, c *census) error {
	present := map[string]bool{}
	for key := range c.members {
		present[refresher.ParseIdentity(key).Process] = true
	}
	return batch.Each(c.drains, func(request refresher.Lease) error {
		if present[request.Concerns()] {
			return nil
		}
		return unlessMoved(l.renewer.Roster().Handle(request).Delete(ctx))
	})
}
