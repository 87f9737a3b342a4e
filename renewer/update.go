package renewer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"
	"go.uber.org/zap"

	"github.com/shardlease/shardlease/metrics"
	"github.com/shardlease/shardlease/refresher"
)

// UpdateLease stores lease.Progress, the checkpoint and the application fields,
// and ignores the rest of lease but its key. operation labels the metrics.
//
// It returns [ErrNotHeld] unless the lease is held under token, so also if it
// was lost and regained. After any other error the lease is still held, and the
// update may or may not have been stored.
func (r *Renewer) UpdateLease(ctx context.Context, lease refresher.Lease, token uuid.UUID, operation string) error {
	err := ErrNotHeld
	if held, ok := r.CurrentlyHeldLease(lease.Key); ok && held.Tenure.ConcurrencyToken() == token {
		start := time.Now()
		err = r.write(held.Tenure.holding, func(h *refresher.Handle) error { return h.Update(ctx, lease.Progress) })
		r.cfg.Metrics.Observe(metrics.UpdateLatency, r.labels(operation), time.Since(start))
	}
	if err != nil {
		r.cfg.Metrics.Add(metrics.UpdateFailures, r.labels(operation), 1)
		return fmt.Errorf("updating lease %q: %w", lease.Key, err)
	}
	return nil
}

// Commit sends a transaction that stores progress. After an error, call [Renewer.Settle].
func (r *Renewer) Commit(ctx context.Context, tenure Tenure, progress refresher.Progress, tx refresher.Transaction) (err error) {
	start := time.Now()
	// The transaction's own error says nothing about who holds the lease.
	refused := r.write(tenure.holding, func(h *refresher.Handle) error {
		err = h.Commit(ctx, progress, tx)
		return nil
	})
	r.cfg.Metrics.Observe(metrics.UpdateLatency, r.labels("commit"), time.Since(start))
	if err = cmp.Or(refused, err); err != nil {
		r.cfg.Metrics.Add(metrics.UpdateFailures, r.labels("commit"), 1)
	}
	return err
}

// Settle makes a plain write, after which the write with the given id cannot
// land. If it had landed, Settle returns the progress that it stored.
func (r *Renewer) Settle(ctx context.Context, tenure Tenure, writeID string) (stored *refresher.Progress, err error) {
	err = r.write(tenure.holding, func(h *refresher.Handle) error {
		err := h.Renew(ctx)
		if err == nil && h.Landed(writeID) {
			stored = new(h.Lease().Progress)
		}
		return err
	})
	return stored, err
}

// Hurry lets a lease's updates go ahead of the others', because a handoff waits for its handler.
func (r *Renewer) Hurry(tenure Tenure) {
	r.mu.Lock()
	defer r.mu.Unlock()
	tenure.holding.handle.Hurry()
}

// SetLoad stores the load of a held lease.
func (r *Renewer) SetLoad(ctx context.Context, tenure Tenure, load int64) error {
	return r.write(tenure.holding, func(h *refresher.Handle) error { return h.SetLoad(ctx, load) })
}

// write makes a write to a held lease, and extends or loses the lease by its outcome.
func (r *Renewer) write(h *holding, write func(*refresher.Handle) error) error {
	r.mu.Lock()
	handle, held := h.handle, h.in.held[h.key] == h
	r.mu.Unlock()
	if !held || h.err() != nil {
		return ErrNotHeld
	}
	err := write(handle)
	switch {
	case err == nil:
		h.term.Extend(r.cfg.deadline(handle.Sent()))
		r.board.Report(problemLease, h.key, nil)
	case refresher.Moved(err):
		if r.withdraw(h, fmt.Errorf("%w: %w", ErrLost, err), nil) {
			r.conclude(h, err)
		}
		if errors.Is(err, refresher.ErrNotFound) {
			r.cfg.Logger.Error("the row of a held lease was deleted", zap.String("lease", h.key))
		}
		return fmt.Errorf("%w: %w", ErrNotHeld, err)
	}
	return err
}
