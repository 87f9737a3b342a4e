package taker

import (
	"maps"
	"slices"

	"github.com/shardlease/shardlease/refresher"
)

// A pool is the live workers that have one set of key prefixes, as they have published it.
type pool struct {
	id       string
	workers  []Worker // by key
	prefixes []uint32 // nil until one of them has said
	total    int      // 0 until its leader has counted
}

func (p pool) covers(lease refresher.Lease) bool { return p.has(lease.Prefix()) }

func (p pool) has(prefix string) bool {
	_, found := slices.BinarySearch(p.prefixes, refresher.KeyDigest(prefix))
	return found
}

func (p pool) held() (n int) {
	for _, w := range p.workers {
		n += w.Held
	}
	return n
}

// findPools returns all the group's pools, by id.
func (v view) findPools() (pools []pool) {
	byID := map[string][]Worker{}
	for _, m := range v.members {
		if m.live() {
			byID[m.row.Worker.Pool] = append(byID[m.row.Worker.Pool], v.worker(m))
		}
	}
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		p := pool{id: id, workers: byID[id]}
		sortWorkers(p.workers)
		for _, w := range slices.Backward(p.workers) {
			status := v.members[w.Key].row.Worker
			if len(status.Prefixes) > 0 {
				p.prefixes = status.Prefixes
			}
			if status.Leads && w.Standing == Open {
				p.total = status.Total
			}
		}
		pools = append(pools, p)
	}
	return pools
}

// otherPools returns those that this worker is not in.
func (v view) otherPools() []pool {
	return slices.DeleteFunc(slices.Clone(v.pools), func(p pool) bool { return p.id == v.members[v.self().Key].row.Worker.Pool })
}

// samePools reports whether the pools have the same prefixes, and workers of the same standings.
func (v view) samePools(other view) bool {
	return slices.EqualFunc(v.pools, other.pools, func(a, b pool) bool {
		return slices.Equal(a.prefixes, b.prefixes) && sameStandings(a.workers, b.workers)
	})
}

// publishPrefixes tells the other pools, if there are any, what this one can take.
// Only its first few workers do, to keep the roster small.
func (t *Taker) publishPrefixes(v view) {
	scope := t.renewer.Scope()
	var digests []uint32
	if v.pools != nil && slices.Contains(v.line, t.key) {
		for _, prefix := range scope.Prefixes {
			digests = append(digests, refresher.KeyDigest(prefix))
		}
		slices.Sort(digests)
	}
	t.renewer.Publish(func(w *refresher.Worker) {
		if w.Pool == scope.Pool {
			w.Prefixes = digests
		}
	})
}

// allotment returns the pool that each lease falls to, or nil if there is only one.
func (c *census) allotment() map[string]string {
	if c.pools == nil {
		return nil
	}
	// Those of owners outside the roster are left to each pool's own plan.
	return allot(c.pools, slices.DeleteFunc(slices.Clone(c.all.Leases), func(row refresher.Lease) bool {
		return !c.runnable(row) || !c.vacant(row) && !c.members[row.Owner].live()
	}))
}
