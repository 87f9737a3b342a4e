package consumer

import (
	"context"
	"errors"
	"time"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/refresher"
)

// staging is the part of a run that knows how much of its ledger the lease has been told.
// The lease stores that at each checkpoint interval, and when it is released.
type staging struct {
	stagedNext uint64
	stagedIdle time.Time
	// unackedSince is zero unless the checkpoint waits for an acknowledgement.
	unackedSince time.Time
}

// stageCheckpoint gives the lease the ledger's checkpoint, if that has moved. It needs r.mu.
func (r *run) stageCheckpoint() error {
	done := &r.scheduler.ledger.done
	moved := done.next != r.stagedNext
	if !moved && done.checkpoint.IdleUntil.Equal(r.stagedIdle) {
		return nil
	}
	next, checkpoint := done.next, done.checkpoint
	r.stagedNext, r.stagedIdle = next, checkpoint.IdleUntil
	if !moved {
		return r.lease.Stage(func(p *coordinator.Progress) { p.Checkpoint.IdleUntil = checkpoint.IdleUntil })
	}
	r.unackedSince = time.Time{}
	return r.lease.Stage(func(p *coordinator.Progress) {
		// This runs again on top of a commit that lands, and must not undo one that reaches
		// further. Ordinals say which does, since positions go back when a log is truncated.
		c := r.committed.Load()
		if overtaken := c != nil && c.last >= next && p.Checkpoint.Equal(c.to); !overtaken {
			advance(p, checkpoint)
		}
	})
}

// advance compares positions as decimal numbers, which those of every source are.
func advance(p *coordinator.Progress, to refresher.Checkpoint) {
	p.Checkpoint = to
	if p.Pending != nil && placeOf(to).compare(place{p.Pending.Position, p.Pending.SubSequence}) >= 0 {
		p.Pending = nil
	}
}

// stageRanges gives the lease all that is done with beyond the checkpoint.
func (r *run) stageRanges() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stageDone(r.scheduler.ledger.ranges())
}

// stageDone needs r.mu.
func (r *run) stageDone(ranges []doneRange) {
	text := encodeRanges(ranges)
	_ = r.lease.Stage(func(p *coordinator.Progress) { p.Done = text }) // fails only if the lease is gone
}

// endInterval stages the ranges only if a record is holding the checkpoint back, so that
// a crash repeats little even then. Otherwise they would add to every write, and soon be passed.
func (r *run) endInterval() {
	r.mu.Lock()
	defer r.mu.Unlock()
	var ranges []doneRange
	if l := r.scheduler.ledger; l.endInterval() || pace.Closed(r.askedFor) {
		ranges = l.ranges()
	}
	r.stageDone(ranges)
}

// storeProgress stores the progress if it has changed since it was last stored, and returns what is stored now.
func (r *run) storeProgress(ctx context.Context, stored refresher.Progress) refresher.Progress {
	r.endInterval()
	reached := r.lease.Progress()
	if !r.worthStoring(stored, reached) {
		return stored
	}
	err := r.lease.Update(ctx, nil)
	if ctx.Err() == nil && !errors.Is(err, coordinator.ErrNotHeld) {
		r.lease.Report("cannot checkpoint", err)
	}
	if err != nil {
		return stored
	}
	return reached
}

func (r *run) worthStoring(stored, reached refresher.Progress) bool {
	old, now := stored.Checkpoint, reached.Checkpoint
	if placeOf(now) != placeOf(old) || now.Epoch != old.Epoch || reached.Done != stored.Done {
		return true
	}
	every := r.stream.idleEvery()
	return every > 0 && !now.IdleUntil.IsZero() && now.IdleUntil.Sub(old.Known()) >= every
}
