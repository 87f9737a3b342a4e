package refresher

import (
	"context"
	"errors"
	"slices"
	"time"
)

// Take makes owner the owner, whoever was before.
func (h *Handle) Take(ctx context.Context, owner string) error {
	if err := CheckName("owner", owner, MaxKey); err != nil {
		return err
	}
	return h.write(ctx, move, func(l *Lease) error {
		if l.Owner != "" && l.Owner != owner {
			l.OwnerSwitches++
		}
		l.disown()
		l.Owner, l.ReleasedFor = owner, ""
		return nil
	})
}

// Renew only raises the counter.
func (h *Handle) Renew(ctx context.Context) error {
	return h.retry(ctx, &call{renewal, h.refresher.timeout, h.ifOwned(func(*Lease) {})}, time.Time{})
}

// Publish renews a worker lease and replaces what it says.
func (h *Handle) Publish(ctx context.Context, worker Worker) error {
	return h.write(ctx, renewal, h.ifOwned(func(l *Lease) { l.Worker = new(worker.Clone()) }))
}

// Update replaces the application's part of the lease.
func (h *Handle) Update(ctx context.Context, progress Progress) error {
	if err := progress.Check(); err != nil {
		return err
	}
	return h.write(ctx, routine, h.ifOwned(func(l *Lease) { l.advance(progress) }))
}

// SetLoad replaces a held lease's load.
func (h *Handle) SetLoad(ctx context.Context, load int64) error {
	return h.write(ctx, routine, h.ifOwned(func(l *Lease) { l.Load = max(load, 0) }))
}

// SetOrder replaces an order.
func (h *Handle) SetOrder(ctx context.Context, order Order) error {
	return h.write(ctx, move, func(l *Lease) error {
		l.Order = &order
		return nil
	})
}

// A Parting is what a holder stores as it releases a lease.
type Parting struct {
	// Progress, unless nil, replaces the application's part.
	Progress *Progress
	// For is the worker that asked for the lease, if one did.
	For string
	// Assign makes For the owner at once. It is for a KCL 3 worker, which takes nothing.
	Assign bool
	// Retire marks the lease as retired.
	Retire bool
	// Children are the rows, stored or not, of the leases that have this one as a parent.
	// They matter only if it is finished, and a release does not write them.
	Children []Lease
}

// Finishes reports whether the parting stores the lease as finished.
func (p Parting) Finishes() bool { return p.Progress != nil && p.Progress.Finished() }

// Release frees the lease if owner has it. It also undoes a take by owner whose
// outcome is unknown, and leaves the former owner in place if that never landed.
func (h *Handle) Release(ctx context.Context, owner string, parting Parting) error {
	if parting.Progress != nil {
		if err := parting.Progress.Check(); err != nil {
			return err
		}
	}
	return h.write(ctx, move, func(l *Lease) error {
		if l.Owner != owner {
			return errNothingToChange
		}
		l.Owner, l.ReleasedFor = "", parting.For
		if parting.Assign {
			l.Owner, l.ReleasedFor, h.assignee = parting.For, "", parting.For
		}
		l.Retired = l.Retired || parting.Retire
		if parting.Progress != nil {
			l.advance(*parting.Progress)
		}
		return nil
	})
}

// Evict removes the owner of a lease that has expired. Evicting a worker lease
// ends the worker.
func (h *Handle) Evict(ctx context.Context) error {
	return h.write(ctx, move, func(l *Lease) error {
		l.disown()
		if w := l.Worker; w != nil {
			w.Wants, w.Suspects, w.Unwanted, w.Trades = nil, nil, nil, nil
		}
		return nil
	})
}

// SetRetired retires a lease that nobody is running, or brings one back.
func (h *Handle) SetRetired(ctx context.Context, retired bool) error {
	return h.write(ctx, move, func(l *Lease) error {
		l.Owner, l.Retired = "", retired
		return nil
	})
}

// DropParents stops a lease that nobody is running from waiting for these parents.
func (h *Handle) DropParents(ctx context.Context, keys []string) error {
	return h.write(ctx, move, func(l *Lease) error {
		l.Parents = slices.DeleteFunc(l.Parents, func(parent string) bool { return slices.Contains(keys, parent) })
		return nil
	})
}

// Delete removes the row if it is unchanged; a missing row is no error. A
// deleted row's counter starts again, so delete only keys that never return.
func (h *Handle) Delete(ctx context.Context) error {
	return holding(ctx, h.turn, func() error {
		return holding(ctx, h.sending, func() error { return h.delete(ctx) })
	})
}

func (h *Handle) delete(ctx context.Context) error {
	r := h.refresher
	callCtx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	err := r.store.Delete(callCtx, r.space, h.current.lease)
	if !errors.Is(err, ErrConflict) {
		return err
	}
	stored, err := r.Get(ctx, h.current.lease.Key)
	switch {
	case errors.Is(err, ErrNotFound):
		return nil
	case err != nil:
		return err
	}
	return &ConflictError{stored}
}

// disown also drops the times that a KCL worker has let go stale. It may have been
// caught up all along, and they would pass for a sign of lost data.
func (l *Lease) disown() {
	if at := l.Checkpoint; IsKCLWorker(l.Owner) {
		l.Checkpoint.IdleUntil, l.Checkpoint.Created = time.Time{}, time.Time{}
		if !at.AtStart() {
			l.Checkpoint.Time = time.Time{}
		}
	}
	l.Owner, l.HandoffFrom = "", ""
}

func (l *Lease) advance(progress Progress) {
	if !l.Checkpoint.Equal(progress.Checkpoint) {
		l.OwnerSwitches = 0
	}
	if l.Checkpoint.Position != progress.Checkpoint.Position || l.Checkpoint.SubSequence != progress.Checkpoint.SubSequence {
		l.CheckpointedAt = time.Now().UTC().Truncate(time.Second)
	}
	l.Progress = progress.Clone()
}
