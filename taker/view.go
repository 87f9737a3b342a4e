package taker

import (
	"slices"
	"strings"
	"time"

	"github.com/shardlease/shardlease/internal/scale"
	"github.com/shardlease/shardlease/refresher"
)

// The leader and the next in line keep a close watch even in a large group.
const watchers = 3

// A view is the group as this worker sees it at one moment.
type view struct {
	members map[string]member // every roster row, this worker's included
	workers []Worker          // the live ones in this worker's pool, by key
	me      int
	pools   []pool // nil if there is only one
	// line is the leader, and those who would follow it.
	line   []string
	total  int
	held   int
	news   int64
	limits scale.Limits
}

func (t *Taker) view() view {
	members, news := t.roster.snapshot()
	status := t.renewer.Status()
	members[t.key] = member{row: &refresher.Lease{Key: t.key, Owner: t.key, Worker: &status}, id: t.cfg.WorkerID}
	v := view{members: members, limits: t.limits, news: news + status.Mark, workers: make([]Worker, 0, len(members))}
	for _, m := range members {
		switch {
		case !m.live():
		case m.row.Worker.Pool == status.Pool:
			v.workers = append(v.workers, v.worker(m))
			v.held += m.row.Worker.Held
		case v.pools == nil:
			v.pools = v.findPools()
		}
	}
	sortWorkers(v.workers)
	// Standing aside helps only if someone else can step in.
	if !slices.ContainsFunc(v.workers, func(w Worker) bool { return w.Standing == Open }) {
		for i, w := range v.workers {
			if w.Standing == Full {
				v.workers[i].Standing = Open
			}
		}
	}
	v.me, _ = findWorker(v.workers, t.key)
	for _, w := range v.workers {
		if w.Standing == Open && len(v.line) < watchers {
			v.line = append(v.line, w.Key)
		}
	}
	lead := v.lead()
	for _, trade := range lead.Trades {
		if to, ok := findWorker(v.workers, trade.To); ok && v.workers[to].Standing == Open {
			v.workers[to].Trades = append(v.workers[to].Trades, refresher.Want{Key: trade.Key, Holder: trade.From})
		}
	}
	// Until a new leader has counted, the last total stands.
	if lead.Leads {
		t.lastLead.Store(&lead)
	}
	v.total = v.held
	if last := t.lastLead.Load(); last != nil && last.Pool == status.Pool {
		v.total = last.Total
	}
	return v
}

func (v view) worker(m member) Worker {
	w := m.row.Worker
	return Worker{Key: m.row.Key, Standing: v.standing(m), Capacity: w.Capacity, Held: w.Held, Wants: w.Wants}
}

func sortWorkers(workers []Worker) {
	slices.SortFunc(workers, func(a, b Worker) int { return strings.Compare(a.Key, b.Key) })
}

func findWorker(workers []Worker, key string) (int, bool) {
	return slices.BinarySearchFunc(workers, key, func(w Worker, key string) int { return strings.Compare(w.Key, key) })
}

func (v view) standing(m member) Standing {
	switch w := m.row.Worker; {
	case m.late(), w.State == refresher.Joining && len(v.elders(m)) > 0:
		return Silent
	case w.State == refresher.Draining:
		return Leaving
	case w.Full || w.State != refresher.Active && w.State != refresher.Joining:
		return Full
	}
	return Open
}

// namesakes returns the other workers with m's id that mean to stay.
func (v view) namesakes(m member) []member {
	var namesakes []member
	for _, other := range v.members {
		if other.id == m.id && other.row.Key != m.row.Key && !other.ended() &&
			other.row.Worker.Pool == m.row.Worker.Pool && other.row.Worker.State != refresher.Draining {
			namesakes = append(namesakes, other)
		}
	}
	return namesakes
}

// elders returns the namesakes whose share a joiner would inherit if they are dead.
func (v view) elders(m member) []member {
	return slices.DeleteFunc(v.namesakes(m), func(other member) bool {
		return other.row.Worker.State == refresher.Joining && (other.late() || other.row.Key > m.row.Key)
	})
}

// lead returns what the leader has published.
func (v view) lead() refresher.Worker {
	if len(v.line) == 0 {
		return refresher.Worker{}
	}
	return *v.members[v.line[0]].row.Worker
}

func (v view) self() Worker { return v.workers[v.me] }

func (v view) leads() bool { return len(v.line) > 0 && v.line[0] == v.self().Key }

// needy says of each worker whether it is below its share. An heir may be so
// without the counts showing it, because the plan gives it first claim on a remainder.
func (v view) needy() []bool {
	bequests := map[string]bool{}
	for _, m := range v.members {
		if m.ended() && m.row.Worker.Held > 0 && time.Since(m.since) < m.row.Worker.Duration/5 {
			bequests[m.id] = true
		}
	}
	needy := make([]bool, len(v.workers))
	for w, share := range Shares(v.workers, v.total) {
		needy[w] = v.workers[w].Held < share || v.workers[w].Standing == Open && bequests[v.members[v.workers[w].Key].id]
	}
	return needy
}

// nextDeath returns the first expiry among the late workers that hold leases.
func (v view) nextDeath() (expiry time.Time, dying bool) {
	for _, w := range v.workers {
		if m := v.members[w.Key]; w.Held > 0 && m.late() && (!dying || m.expiry().Before(expiry)) {
			expiry, dying = m.expiry(), true
		}
	}
	return expiry, dying
}

// sameShape reports whether a plan made from other would still be the plan,
// apart from the moves made since.
func (v view) sameShape(other view) bool {
	return v.news == other.news && v.total == other.total && sameStandings(v.workers, other.workers) && v.samePools(other)
}

func sameStandings(a, b []Worker) bool {
	return slices.EqualFunc(a, b, func(a, b Worker) bool { return a.Key == b.Key && a.Standing == b.Standing })
}

// vacant reports whether a lease is free, or its owner has ended.
func (v view) vacant(lease refresher.Lease) bool {
	owner, known := v.members[lease.Owner]
	return lease.Owner == "" || known && owner.ended()
}

// stranger reports whether a lease's owner is missing from the roster.
func (v view) stranger(lease refresher.Lease) bool {
	_, known := v.members[lease.Owner]
	return lease.Owner != "" && !known
}
