package renewer

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/shardlease/shardlease/internal/batch"
	"github.com/shardlease/shardlease/metrics"
	"github.com/shardlease/shardlease/refresher"
)

// Release ends a tenure, and only then stores the parting and frees the
// lease in one write. If the write fails, renewal rounds repeat it. It returns
// [ErrNotHeld] if the tenure had ended already. reason goes into the log.
func (r *Renewer) Release(ctx context.Context, tenure Tenure, parting refresher.Parting, reason string) error {
	if parting.Progress != nil {
		if err := parting.Progress.Check(); err != nil {
			return err
		}
		parting.Progress = new(parting.Progress.Clone())
	}
	h := tenure.holding
	if h == nil {
		return ErrNotHeld
	}
	parting.Assign = h.in.kcl && refresher.IsKCLWorker(parting.For)
	if !r.withdraw(h, ErrHandedOver, &parting) {
		return ErrNotHeld
	}
	err := r.release(ctx, h)
	r.cfg.Logger.Info("released lease", zap.String("lease", h.key), zap.String("reason", reason), zap.Error(err))
	return err
}

// DropLease stops holding a lease and frees it. Under a worker lease that is
// still renewed it would otherwise never expire. If the write fails, renewal
// rounds repeat it.
func (r *Renewer) DropLease(ctx context.Context, key string) error {
	held, _ := r.CurrentlyHeldLease(key)
	if err := r.Release(ctx, held.Tenure, refresher.Parting{}, "dropped"); !errors.Is(err, ErrNotHeld) {
		return err
	}
	return nil
}

// ClearCurrentlyHeldLeases drops every lease.
func (r *Renewer) ClearCurrentlyHeldLeases(ctx context.Context) error {
	in := r.incarnation()
	for _, h := range r.holdings(in.held) {
		if r.withdraw(h, ErrHandedOver, nil) {
			r.cfg.Logger.Info("released lease", zap.String("lease", h.key), zap.String("reason", "cleared"))
		}
	}
	return batch.Each(r.holdings(in.pending), func(h *holding) error { return r.release(ctx, h) })
}

func (r *Renewer) holdings(set map[string]*holding) []*holding {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(set))
}

// withdraw ends a holding and queues its release. It reports whether the
// holding lasted until now and ended with this cause.
func (r *Renewer) withdraw(h *holding, cause error, parting *refresher.Parting) bool {
	r.mu.Lock()
	if h.in.held[h.key] != h {
		r.mu.Unlock()
		return false
	}
	if h.unhook != nil {
		h.unhook()
	}
	earlier := h.err()
	h.term.End(cause)
	cause = h.term.Err()
	if earlier == nil && parting != nil {
		h.parting = *parting
	}
	if h.leavesChildren() {
		h.in.lastParentFinished = time.Now()
	}
	delete(h.in.held, h.key)
	h.in.pending[h.key] = h
	r.recount(h)
	r.mu.Unlock()

	r.gaugeHeld()
	if errors.Is(cause, ErrLost) {
		r.cfg.Metrics.Add(metrics.LeasesLost, r.labels(""), 1)
		r.cfg.Logger.Warn("lost lease", zap.String("lease", h.key), zap.Error(cause))
	}
	return earlier == nil
}

// release makes one attempt to settle a pending holding. It does nothing once
// the incarnation is over: its leases are then for its heir to find.
func (r *Renewer) release(ctx context.Context, h *holding) error {
	r.mu.Lock()
	handle, parting, due := h.handle, h.parting, !h.taking && h.in.pending[h.key] == h
	r.mu.Unlock()
	if !due || h.in.term.Err() != nil {
		return nil
	}
	err := handle.Release(ctx, h.in.key, parting)
	r.conclude(h, err)
	if refresher.Moved(err) {
		return nil
	}
	return err
}

// conclude forgets a pending holding if err shows that its row does not name
// this worker and cannot come to.
func (r *Renewer) conclude(h *holding, err error) {
	conflict, isConflict := errors.AsType[*refresher.ConflictError](err)
	metKCL := false
	r.mu.Lock()
	h.taking = false
	switch {
	case isConflict && conflict.Stored.Owner == h.in.key:
		// Someone edited the row. Their edit stands, but the lease still needs freeing.
		h.handle, h.parting = r.leases.Handle(conflict.Stored), refresher.Parting{}
	case (err == nil || refresher.Moved(err)) && h.in.pending[h.key] == h:
		delete(h.in.pending, h.key)
		r.board.Report(problemLease, h.key, nil)
		stolenByKCL := isConflict && h.term != nil && refresher.IsKCLWorker(conflict.Stored.Owner)
		toKCL := h.parting.Assign || stolenByKCL
		r.tellGroup(h, err, toKCL)
		metKCL = toKCL && h.in.kcl && !h.in.perLease
	}
	if metKCL {
		r.metKCL.Store(true)
		h.in.perLease, h.in.status.Weight = true, 0
	}
	r.mu.Unlock()

	if metKCL {
		r.cfg.Logger.Warn("a KCL worker is still running, so every lease is renewed again, and the weight has no effect, "+
			"until this worker restarts", zap.String("lease", h.key))
	}
}

// tellGroup raises the worker's mark if the end of a holding has changed which leases the group is
// to share. err is that of the release. The caller holds r.mu.
func (r *Renewer) tellGroup(h *holding, err error, toKCL bool) {
	closed := h.parting.Retire || h.parting.Finishes()
	gone := errors.Is(err, refresher.ErrNotFound) || errors.Is(err, refresher.ErrUnreadable)
	switch {
	case err == nil && h.leavesChildren() && !toKCL:
		// The taker starts them, so the group need not list the leases to find them.
		h.in.children = append(h.in.children, h.parting.Children...)
		r.childrenReady.Ring()
	case closed || gone || toKCL:
		h.in.status.Mark++
		r.announce()
	}
}
