package taker

import (
	"context"
	"sync"
	"time"

	"github.com/shardlease/shardlease/internal/pace"
)

const problemTaking = "cannot take leases or lead; standing aside for other workers"

// A duty is something that the group counts on a worker for.
type duty int

const (
	taking duty = iota
	syncing
	tidying
	duties
)

// trouble tracks whether this worker does its duties. One that cannot must say
// so, or its share of the free leases, or the whole group, would wait for ever.
type trouble struct {
	mu        sync.Mutex
	since     [duties]time.Time // the first failure after the last success or rest
	restUntil time.Time
	rest      pace.Backoff
}

// note records how a duty went, and rests the worker if it keeps failing.
func (t *Taker) note(ctx context.Context, d duty, err error) {
	if t.trouble.failingFor(d, err) >= 2*t.beat() {
		t.rest(ctx, err)
	}
}

func (tr *trouble) failingFor(d duty, err error) time.Duration {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if err == nil {
		tr.since[d] = time.Time{}
		return 0
	}
	if tr.since[d].IsZero() {
		tr.since[d] = time.Now()
	}
	return time.Since(tr.since[d])
}

// rest declares the worker full for a while.
func (t *Taker) rest(ctx context.Context, err error) {
	if t.trouble.beginRest() {
		t.report(ctx, problemTaking, err)
		t.pollBell.Ring()
	}
}

// beginRest reports false if the worker is resting already.
func (tr *trouble) beginRest() bool {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	now := time.Now()
	if now.Before(tr.restUntil) {
		return false
	}
	tr.since, tr.restUntil = [duties]time.Time{}, now.Add(tr.rest.Next())
	return true
}

// recovered records that the worker has taken a lease, or has none to take.
// Only the former makes its next rest short again: a leader that keeps failing
// must come to stay away for long enough that another can do the work.
func (t *Taker) recovered(proven bool) {
	tr := &t.trouble
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.since[taking], tr.restUntil = time.Time{}, time.Time{}
	if proven {
		tr.rest.Reset()
	}
	t.board.Report(problemTaking, "", nil)
}

func (tr *trouble) resting() bool {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return time.Now().Before(tr.restUntil)
}
