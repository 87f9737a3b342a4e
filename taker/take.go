package taker

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/metrics"
	"github.com/shardlease/shardlease/refresher"
)

const problemTaking = "cannot take leases; leaving them to other workers"

var errDraining = errors.New("the worker is draining")

// take takes a lease and starts it.
func (t *Taker) take(ctx context.Context, lease refresher.Lease, reason string) error {
	if t.draining() {
		return errDraining
	}
	if err := t.refuseStuck(ctx, lease.Key); err != nil {
		return err
	}
	held, err := t.renewer.Take(ctx, lease, reason)
	switch {
	case err == nil:
		t.trouble.clear()
		t.board.Report(problemTaking, "", nil)
		t.host.Start(held)
	case !refresher.Moved(err):
		t.noteTrouble(ctx, err)
	}
	return err
}

// takeUnasked takes a lease that a plan says needs no asking.
func (t *Taker) takeUnasked(ctx context.Context, lease refresher.Lease) error {
	switch {
	case lease.Owner == "":
		return t.take(ctx, lease, "free")
	case refresher.ParseIdentity(lease.Owner).Process == "":
		return t.take(ctx, lease, "stolen from a KCL worker above its share")
	}
	err := t.take(ctx, lease, "its holder has ended")
	if err == nil {
		t.cfg.Metrics.Add(metrics.LeasesExpired, metrics.Labels{Group: t.cfg.Group}, 1)
	}
	return err
}

// refuseStuck makes way for another worker if this one cannot start the key.
func (t *Taker) refuseStuck(ctx context.Context, key string) error {
	if !t.host.Stuck(key) {
		return nil
	}
	err := fmt.Errorf("the previous handler of %q has not returned", key)
	t.rest(ctx, err, 0)
	return err
}

// trouble tracks whether this worker is able to take leases. One that is not
// must say so, or its share of the free leases would wait for it for ever.
type trouble struct {
	mu        sync.Mutex
	since     time.Time // of the first failure after the last success or rest
	restUntil time.Time
	rest      pace.Backoff
}

func (t *Taker) noteTrouble(ctx context.Context, err error) { t.rest(ctx, err, 2*t.beat()) }

// rest declares the worker full for a while, if it has been failing for patience.
func (t *Taker) rest(ctx context.Context, err error, patience time.Duration) {
	tr := &t.trouble
	tr.mu.Lock()
	defer tr.mu.Unlock()
	now := time.Now()
	if tr.since.IsZero() {
		tr.since = now
	}
	if now.Sub(tr.since) >= patience && !now.Before(tr.restUntil) {
		tr.since, tr.restUntil = time.Time{}, now.Add(tr.rest.Next())
		t.report(ctx, problemTaking, err)
		t.pollBell.Ring()
	}
}

func (tr *trouble) clear() {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.since, tr.restUntil = time.Time{}, time.Time{}
	tr.rest.Reset()
}

func (tr *trouble) resting() bool {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return time.Now().Before(tr.restUntil)
}
