package renewer

import (
	"context"
	"fmt"
	"time"

	"github.com/google/uuid"
	"go.uber.org/zap"

	"github.com/shardlease/shardlease/internal/term"
	"github.com/shardlease/shardlease/metrics"
	"github.com/shardlease/shardlease/refresher"
)

// Take takes a lease, if it is still as given, and holds it. Whether it may be
// taken is for the caller to judge, and reason goes into the log. A take whose
// outcome is unknown is an error, and is undone by later renewal rounds.
func (r *Renewer) Take(ctx context.Context, lease refresher.Lease, reason string) (Held, error) {
	r.mu.Lock()
	full := r.atCapacity(r.current)
	r.mu.Unlock()
	if full {
		return Held{}, errAtCapacity
	}
	h, err := r.track(r.leases.Handle(lease))
	if err != nil {
		return Held{}, err
	}
	if err := h.handle.Take(ctx, h.in.key); err != nil {
		r.conclude(h, err)
		return Held{}, err
	}
	return r.hold(h, reason)
}

// AddLeasesToRenew holds leases that were taken, through these handles, for
// [Renewer.Key]. Each gets a new concurrency token. A handle that has not
// written, or with per-lease renewal wrote too long ago, is not held; if its
// lease names this worker, the next renewal round releases it. A key that is
// held already is left as it is.
func (r *Renewer) AddLeasesToRenew(handles ...*refresher.Handle) {
	for _, handle := range handles {
		if h, err := r.track(handle); err == nil {
			_, _ = r.hold(h, "added") // the getters show the outcome
		}
	}
}

// track reserves the key, so that one handle at a time writes its row.
func (r *Renewer) track(handle *refresher.Handle) (*holding, error) {
	lease := handle.Lease()
	key := lease.Key
	r.mu.Lock()
	defer r.mu.Unlock()
	in := r.current
	if err := in.term.Err(); err != nil {
		return nil, err
	}
	if in.held[key] != nil {
		return nil, fmt.Errorf("%w: this worker already holds %q", refresher.ErrConflict, key)
	}
	if in.pending[key] != nil {
		return nil, fmt.Errorf("%w: an earlier write to %q is not settled yet", refresher.ErrUnavailable, key)
	}
	in.pending[key] = &holding{key: key, prefix: lease.Prefix(), in: in, handle: handle, taking: true}
	return in.pending[key], nil
}

// hold turns a tracked lease into a held one, or leaves it to be released.
func (r *Renewer) hold(h *holding, reason string) (Held, error) {
	held, err := r.admit(h)
	if err == nil {
		r.gaugeHeld()
		r.cfg.Metrics.Add(metrics.LeasesTaken, r.labels(""), 1)
		r.cfg.Logger.Info("took lease", zap.String("lease", h.key), zap.String("reason", reason), zap.Int64("fence", h.fence))
	}
	return held, err
}

func (r *Renewer) admit(h *holding) (Held, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	h.taking = false
	lease, sent := h.handle.Lease(), h.handle.Sent()
	if lease.Owner != h.in.key || sent.IsZero() {
		return Held{}, ErrNotHeld
	}
	if r.atCapacity(h.in) { // other takes landed meanwhile
		return Held{}, errAtCapacity
	}
	var until time.Time
	if h.in.perLease {
		until = r.cfg.deadline(sent)
	}
	h.term = term.New(h.in.term.Context(), until, errLeaseExpired)
	if err := h.err(); err != nil {
		return Held{}, err
	}
	h.token, h.fence = uuid.New(), lease.Counter
	if h.in.perLease { // otherwise it can only expire with the worker lease
		h.unhook = context.AfterFunc(h.term.Context(), func() { r.withdraw(h, ErrLost, nil) })
	}
	delete(h.in.pending, h.key)
	h.in.held[h.key] = h
	r.recount(h)
	return h.copy(), nil
}

// atCapacity needs r.mu.
func (r *Renewer) atCapacity(in *incarnation) bool {
	return r.cfg.Capacity.Max > 0 && len(in.held) >= r.cfg.Capacity.Max
}

// recount follows a holding's entry into or exit from the held set. The caller holds r.mu.
func (r *Renewer) recount(h *holding) {
	h.in.status.Held = len(h.in.held)
	h.in.status.Digest ^= refresher.KeyDigest(h.key)
	r.announce()
}

// gaugeHeld reports how many leases are held. Calls can overtake each other, so it
// goes on until what it has reported is still so.
func (r *Renewer) gaugeHeld() {
	for reported := -1; ; {
		r.mu.Lock()
		held := len(r.current.held)
		r.mu.Unlock()
		if held == reported {
			return
		}
		r.cfg.Metrics.Set(metrics.LeasesHeld, r.labels(""), float64(held))
		reported = held
	}
}
