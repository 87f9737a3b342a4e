package renewer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/shardlease/shardlease/internal/batch"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/metrics"
	"github.com/shardlease/shardlease/refresher"
)

const (
	problemLease   = "cannot renew or release lease"
	problemBacklog = "writes wait for the table's capacity"
)

// Changes of status that come closer together than this share a write.
const publishGap = 25 * time.Millisecond

// RenewLeases makes one round: it renews the worker lease, and with per-lease
// renewal each held lease, and repeats unfinished releases. A lease that turns
// out to be lost is no error; the loss of the worker lease is an [ErrLost].
func (r *Renewer) RenewLeases(ctx context.Context) error {
	in := r.incarnation()
	err := r.renewWorker(ctx, in)
	return errors.Join(err, batch.Each(r.due(in, 0), func(h *holding) error { return r.tend(ctx, h) }))
}

// Run renews on schedule, and publishes changes of status, until ctx or the
// current incarnation ends.
func (r *Renewer) Run(ctx context.Context) {
	in := r.incarnation()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(in.term.Context(), cancel)()
	var wg sync.WaitGroup
	wg.Go(func() { r.tendLeases(ctx, in) })
	r.heartbeat(ctx, in)
	cancel()
	wg.Wait()
}

func (r *Renewer) heartbeat(ctx context.Context, in *incarnation) {
	const problem = "cannot renew the worker lease"
	defer r.board.Report(problem, "", nil)
	// A renewal that is under way when ctx ends may finish. If it were cancelled, the
	// next write would need two more replies to learn its outcome, and might be too late.
	writing, stopWriting := context.WithCancel(in.term.Context())
	defer stopWriting()
	defer context.AfterFunc(ctx, func() {
		pace.Sleep(writing, r.cfg.CallTimeout())
		stopWriting()
	})()
	for in.term.Err() == nil && r.unpublished.Wait(ctx, r.untilRenewal(in)) {
		err := r.renewWorker(writing, in)
		if ctx.Err() != nil {
			return
		}
		r.board.Report(problem, "", err)
		gap := publishGap
		if err != nil {
			r.unpublished.Ring()
			gap = r.retryGap()
		}
		pace.Sleep(ctx, gap)
	}
}

func (r *Renewer) untilRenewal(in *incarnation) time.Duration {
	return time.Until(in.row.Sent().Add(r.cfg.renewEvery()))
}

// retryGap is the pause after a renewal of the worker lease has failed.
func (r *Renewer) retryGap() time.Duration { return r.cfg.CallTimeout() / 20 }

// renewDuring renews the worker lease during a step of joining or leaving, which a slow store can make outlast it.
// Like the heartbeat, it lets a renewal finish that is under way.
func (r *Renewer) renewDuring(ctx context.Context, in *incarnation, step func() error) error {
	stepping, stepped := context.WithCancel(ctx)
	var renewing sync.WaitGroup
	defer renewing.Wait()
	defer stepped()
	renewing.Go(func() {
		for in.term.Err() == nil && pace.Sleep(stepping, max(r.untilRenewal(in), r.retryGap())) {
			_ = r.renewWorker(ctx, in) // if this keeps failing, the term ends
		}
	})
	return step()
}

// tendLeases waits for no write, so that one slow row cannot hold up the others.
func (r *Renewer) tendLeases(ctx context.Context, in *incarnation) {
	defer r.board.Replace(problemLease, nil)
	defer r.board.Report(problemBacklog, "", nil)
	var group sync.WaitGroup
	defer group.Wait()
	for pace.Sleep(ctx, r.cfg.LeaseDuration/20) {
		r.board.Report(problemBacklog, "", r.leases.Backlog())
		for _, h := range r.due(in, r.cfg.renewEvery()) {
			group.Go(func() {
				if err := r.tend(ctx, h); err != nil && ctx.Err() == nil {
					r.board.Report(problemLease, h.key, err)
				}
				// Checked afterwards, since another caller may have just settled it.
				if !r.tracks(h) {
					r.board.Report(problemLease, h.key, nil)
				}
			})
		}
	}
}

func (r *Renewer) tracks(h *holding) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return h.in.held[h.key] == h || h.in.pending[h.key] == h
}

// due reserves the holdings that need a write: pending ones, and with per-lease
// renewal those last written at least age ago. So an update spares a renewal.
func (r *Renewer) due(in *incarnation, age time.Duration) []*holding {
	r.mu.Lock()
	defer r.mu.Unlock()
	var due []*holding
	reserve := func(set map[string]*holding, age time.Duration) {
		for _, h := range set {
			if !h.taking && !h.tended && time.Since(h.handle.Sent()) >= age {
				h.tended = true
				due = append(due, h)
			}
		}
	}
	reserve(in.pending, 0)
	if in.perLease {
		reserve(in.held, age)
	}
	return due
}

func (r *Renewer) tend(ctx context.Context, h *holding) error {
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		h.tended = false
	}()
	if err := r.renewLease(ctx, h); !errors.Is(err, ErrNotHeld) {
		return err
	}
	return r.release(ctx, h)
}

// Verify renews one lease's own counter, and so loses the lease if its row no
// longer names this worker.
func (r *Renewer) Verify(ctx context.Context, key string) error {
	if held, ok := r.CurrentlyHeldLease(key); ok {
		return r.renewLease(ctx, held.Tenure.holding)
	}
	return ErrNotHeld
}

func (r *Renewer) renewLease(ctx context.Context, h *holding) error {
	return r.write(h, func(handle *refresher.Handle) error {
		return r.measure("lease", func() error { return handle.Renew(ctx) })
	})
}

func (r *Renewer) renewWorker(ctx context.Context, in *incarnation) error {
	if err := in.term.Err(); err != nil {
		return err
	}
	r.mu.Lock()
	status, previous := in.status.Clone(), in.row.Sent()
	r.mu.Unlock()
	err := r.measure("worker", func() error { return in.row.Publish(ctx, status) })
	if refresher.Moved(err) {
		in.term.End(fmt.Errorf("%w: the worker lease was ended or deleted: %w", ErrLost, err))
		return in.term.Err()
	}
	// Even a call that failed can have found that an earlier write landed.
	sent := in.row.Sent()
	in.term.Extend(r.cfg.deadline(sent))
	if half := r.cfg.LeaseDuration / 2; sent.Sub(previous) > half {
		r.mu.Lock()
		defer r.mu.Unlock()
		in.shakyUntil = time.Now().Add(half)
	}
	return err
}

func (r *Renewer) measure(operation string, renew func() error) error {
	start := time.Now()
	err := renew()
	r.cfg.Metrics.Observe(metrics.RenewalLatency, r.labels(operation), time.Since(start))
	if err != nil && !errors.Is(err, context.Canceled) {
		r.cfg.Metrics.Add(metrics.RenewalFailures, r.labels(operation), 1)
	}
	return err
}
