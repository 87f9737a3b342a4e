package taker

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/shardlease/shardlease/refresher"
	"github.com/shardlease/shardlease/renewer"
)

const problemListing = "cannot list the leases"

// A census is a listing of the leases, with a view that is no older.
type census struct {
	view
	scope   *renewer.Scope
	began   time.Time
	all     refresher.Listing
	mine    refresher.Listing // those in the scope
	waiting map[string]string // for a parent
	drains  []refresher.Lease // the requests that are older than the view

	planned []Worker // the view's workers, KCL's, and those of other pools that are to give
	leases  []Lease
	plan    Result
}

func (t *Taker) takeCensus(ctx context.Context) (*census, error) {
	c := &census{began: time.Now(), scope: t.renewer.Scope()}
	var err error
	if c.all, err = t.renewer.Leases().List(ctx, refresher.Consistent); err != nil {
		return nil, err
	}
	c.mine = refresher.Listing{Leases: c.all.Leases, Unreadable: maps.Clone(c.all.Unreadable)}
	maps.DeleteFunc(c.mine.Unreadable, func(key string, _ error) bool {
		return !slices.ContainsFunc(c.scope.Prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
	})
	if other := func(l refresher.Lease) bool { return !c.scope.Covers(l) }; slices.ContainsFunc(c.all.Leases, other) {
		c.mine.Leases = slices.DeleteFunc(slices.Clone(c.all.Leases), other)
	}
	if c.waiting, err = t.renewer.Leases().Waiting(ctx, c.all); err != nil {
		return nil, err
	}
	c.drains = t.requests.Load().rows
	// A worker joins before it takes. So an owner that a consistent read now
	// fails to find really is missing from the roster.
	if err := t.readRoster(ctx, refresher.Consistent); err != nil {
		return nil, err
	}
	if c.view = t.view(); t.renewer.Scope() != c.scope {
		return t.takeCensus(ctx)
	}
	c.makePlan(t.renewer.HeldKeys())
	return c, nil
}

func (c *census) runnable(lease refresher.Lease) bool {
	_, waits := c.waiting[lease.Key]
	return !lease.Closed() && !waits
}

// makePlan puts the census in the terms of [Plan]. held are the keys that this
// worker holds now, some perhaps taken since the listing.
func (c *census) makePlan(held []string) {
	me := c.self().Key
	workers := slices.Clone(c.workers)
	heirs := map[string]string{}
	for _, w := range slices.Backward(workers) {
		if w.Standing == Open {
			heirs[c.members[w.Key].id] = w.Key
		}
	}
	strangers, givers, allotted := map[string]bool{}, map[string]bool{}, c.allotment()
	leases := make([]Lease, 0, len(c.mine.Leases))
	for _, row := range c.mine.Leases {
		_, holding := slices.BinarySearch(held, row.Key)
		pool, decided := allotted[row.Key]
		switch {
		case decided && pool != c.scope.Pool:
		case holding:
			leases = append(leases, Lease{Key: row.Key, Holder: me, Load: row.Load})
		case !c.vacant(row) && !c.stranger(row):
			if decided && c.members[row.Owner].row.Worker.Pool != pool {
				givers[row.Owner] = true
			}
			leases = append(leases, Lease{Key: row.Key, Holder: row.Owner, Load: row.Load})
		case !c.runnable(row):
		case c.stranger(row) && row.HandoffFrom == "" && heirs[row.Owner] != "" && c.members[heirs[row.Owner]].row.Worker.Exclusive:
			leases = append(leases, Lease{Key: row.Key, Heir: heirs[row.Owner]}) // it vouches that the KCL worker with its id is dead
		case c.stranger(row):
			strangers[row.Owner] = true
			leases = append(leases, Lease{Key: row.Key, Holder: row.Owner, Moving: row.HandoffFrom != ""})
		default:
			leases = append(leases, Lease{Key: row.Key, Heir: heirs[c.members[row.Owner].id]})
		}
	}
	for owner := range strangers {
		// One of ours whose row is gone may not know it yet, so is never stolen from.
		if refresher.IsKCLWorker(owner) {
			workers = append(workers, Worker{Key: owner, Standing: Foreign})
		}
	}
	for giver := range givers {
		workers = append(workers, Worker{Key: giver, Standing: Leaving})
	}
	sortWorkers(workers)
	c.planned, c.leases, c.plan = workers, leases, Plan(workers, leases)
}

func (c *census) movesOf(worker string) Moves {
	w, _ := findWorker(c.planned, worker)
	return c.plan.Moves[w]
}
