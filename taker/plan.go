package taker

import (
	"slices"
	"strings"

	"github.com/shardlease/shardlease/refresher"
)

// A Lease is a runnable lease as the plan sees it.
type Lease struct {
	Key string
	// Holder is "" if the lease is free or expired. A lease whose holder is not
	// among the workers is left out of the plan.
	Holder string
	// Heir is the worker, if any, that has the id of an expired lease's owner.
	Heir string
}

// Moves is one worker's part of a plan.
type Moves struct {
	// Take are free and expired leases, and those to steal from KCL workers.
	Take []string
	// Ask are leases to ask their holders for.
	Ask []refresher.Want
	// Total is the number of leases that fall to workers other than KCL's.
	Total int
}

// Plan returns the moves that bring workers[me] up to its share. Workers and
// leases must be sorted by key; counts come from the leases, not from Held.
//
// Heirs get their expired leases, and wants that still make sense stand. The
// rest form one pool: free leases, then those of leaving workers, then other
// surpluses. Workers claim consecutive slices of it, so those who plan from the
// same facts never reach for the same lease.
func Plan(workers []Worker, leases []Lease, me int) Moves {
	p := newPlanner(workers, leases, me)
	for l, lease := range leases {
		if heir, ok := p.index[lease.Heir]; ok && p.holder[l] == nobody && p.need[heir] > 0 {
			p.assign(l, heir)
		}
	}
	for w, worker := range workers {
		for _, want := range worker.Wants {
			if l, ok := p.available(want); ok && p.need[w] > 0 {
				p.assign(l, w)
			}
		}
	}
	pool := p.pool()
	for w := range workers[:me+1] {
		for p.need[w] > 0 && len(pool) > 0 {
			p.assign(pool[0], w)
			pool = pool[1:]
		}
	}
	return p.moves
}

// Values of planner.holder that are not a worker's index.
const (
	nobody  = -1
	decided = -2 // assigned by this plan, or left out of it
)

type planner struct {
	workers []Worker
	leases  []Lease
	me      int
	index   map[string]int // of each worker
	holder  []int          // of each lease
	need    []int          // of each worker; negative for a surplus
	moves   Moves
}

func newPlanner(workers []Worker, leases []Lease, me int) *planner {
	p := &planner{
		workers: workers, leases: leases, me: me,
		index: make(map[string]int, len(workers)), holder: make([]int, len(leases)), need: make([]int, len(workers)),
	}
	// An inheritance counts as held when shares are worked out, so that the heir
	// of a worker with one extra lease keeps it.
	counted := slices.Clone(workers)
	for w := range counted {
		p.index[counted[w].Key] = w
		counted[w].Held = 0
	}
	for l, lease := range leases {
		if w, known := p.index[lease.Holder]; known {
			p.holder[l] = w
			p.need[w]--
			counted[w].Held++
		} else if lease.Holder != "" {
			p.holder[l] = decided
			continue
		} else {
			p.holder[l] = nobody
			if heir, ok := p.index[lease.Heir]; ok && workers[heir].Standing == Open {
				counted[heir].Held++
			}
		}
		p.moves.Total++
	}
	for w, share := range Shares(counted, p.moves.Total) {
		p.need[w] += share
		if workers[w].Standing == Foreign {
			p.moves.Total -= share
		}
	}
	return p
}

// available finds a wanted lease, if it is free or its holder can still spare it.
func (p *planner) available(want refresher.Want) (int, bool) {
	l, found := slices.BinarySearchFunc(p.leases, want.Key, func(lease Lease, key string) int {
		return strings.Compare(lease.Key, key)
	})
	if !found || p.holder[l] == decided {
		return 0, false
	}
	return l, p.holder[l] == nobody || p.leases[l].Holder == want.Holder && p.need[p.holder[l]] < 0
}

func (p *planner) pool() []int {
	var pool []int
	held := make([][]int, len(p.workers))
	for l, w := range p.holder {
		if w == nobody {
			pool = append(pool, l)
		} else if w != decided && p.need[w] < 0 {
			held[w] = append(held[w], l)
		}
	}
	for _, leaving := range []bool{true, false} {
		for w, worker := range p.workers {
			if p.need[w] < 0 && (worker.Standing == Leaving) == leaving {
				// Counting from the end picks the same leases however many have gone already.
				pool = append(pool, held[w][len(held[w])+p.need[w]:]...)
			}
		}
	}
	return pool
}

func (p *planner) assign(l, to int) {
	from, lease := p.holder[l], p.leases[l]
	p.holder[l] = decided
	p.need[to]--
	if from != nobody {
		p.need[from]++
	}
	switch {
	case to != p.me:
	case from == nobody || p.workers[from].Standing == Foreign:
		p.moves.Take = append(p.moves.Take, lease.Key)
	default:
		p.moves.Ask = append(p.moves.Ask, refresher.Want{Key: lease.Key, Holder: lease.Holder})
	}
}
