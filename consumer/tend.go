package consumer

import (
	"context"
	"fmt"
	"time"

	"github.com/shardlease/shardlease/refresher"
)

const (
	// During a handoff the ranges are staged this often, in case it times out.
	rangesEvery = 100 * time.Millisecond
	// A handler that acknowledges in order is taken to be buffering, for this many stall limits.
	bufferPatience = 12
)

// tend tells the scheduler when time has passed, or the shard is asked for or lost.
// It also stores checkpoints and keeps health up to date, even while the handler is blocked.
func (r *run) tend(ctx context.Context, stopReading func(), stored refresher.Progress) {
	tick := func(time.Time) {} // the step after any event is all that is needed
	defer r.update(tick)
	interval := time.Tick(r.cfg.CheckpointEvery)
	// It holds what was last stored, except while a write is under way.
	notStoring := make(chan refresher.Progress, 1)
	notStoring <- stored

	asked := r.askedFor
	var parting <-chan time.Time
	var shown problem
	for {
		select {
		case <-ctx.Done():
			return
		case <-asked:
			asked, parting = nil, time.Tick(rangesEvery)
			stopReading()
			r.update(tick)
			r.stageRanges()
		case <-parting:
			r.stageRanges()
		case <-r.alarm.C:
			r.update(tick)
		case <-r.troubled:
			shown = r.showProblem(shown)
		case <-interval:
			r.lease.Report("record not acknowledged", r.overdueAck())
			select {
			case stored := <-notStoring:
				r.goroutines.Go(func() { notStoring <- r.storeProgress(ctx, stored) })
			default:
			}
		}
	}
}

// showProblem puts the scheduler's problem, if any, in place of the one that health shows.
func (r *run) showProblem(shown problem) (current problem) {
	r.mu.Lock()
	if r.problem != nil {
		current = *r.problem
	}
	r.mu.Unlock()
	if shown.what != current.what {
		r.lease.Report(shown.what, nil)
	}
	r.lease.Report(current.what, current.cause)
	return current
}

// noteUnacked keeps the time since which one record that the handler accepted has held the checkpoint back. It needs r.mu.
func (r *run) noteUnacked(now time.Time) {
	l := r.scheduler.ledger
	if l.done.next == l.accepted.next {
		r.unackedSince = time.Time{}
	} else if r.unackedSince.IsZero() {
		r.unackedSince = now
	}
}

// overdueAck returns an error if the handler seems to have forgotten a record.
func (r *run) overdueAck() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	l, waited := r.scheduler.ledger, time.Since(r.unackedSince)
	overtaken := l.ackedEnd > l.done.next
	overdue := overtaken && waited > r.cfg.StallLimit || waited/bufferPatience > r.cfg.StallLimit
	if r.unackedSince.IsZero() || !overdue {
		return nil
	}
	return fmt.Errorf("the record after %s has held the checkpoint back for %v", l.done.checkpoint.Position, waited.Round(time.Second))
}
