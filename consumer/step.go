package consumer

import (
	"time"

	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/metrics"
)

// stepState is the part of a run that keeps up with its scheduler's decisions.
type stepState struct {
	alarm   *time.Timer
	alarmAt time.Time
	// copies is how much of the budget it has taken for records that were copied out of their pages.
	copies  int64
	problem *problem
	// drained is set, before over is closed, if the shard has been handled to its end.
	drained bool
}

// update tells the scheduler of an event, and carries out what follows from it.
func (r *run) update(event func(now time.Time)) { r.step(event, false) }

// step is update. If the caller is free to make a call, it returns a job for that, or nil.
func (r *run) step(event func(now time.Time), free bool) (own *job) {
	s := r.scheduler
	r.mu.Lock()
	now := time.Now()
	// The lease's own clock shows a loss first, as in a process that was frozen.
	s.stopped = s.stopped || r.lease.Err() != nil || pace.Closed(r.held.Done())
	s.asked = pace.Closed(r.askedFor)
	event(now)
	_ = r.stageCheckpoint() // fails only if the lease is gone
	startCalls := func() {
		for j := s.start(now); j != nil; j = s.start(now) {
			if free && own == nil {
				own = j
			} else {
				r.goroutines.Go(func() { r.work(j) })
			}
		}
	}
	// Calls start first, or a record that has just been read again could be dropped again without one.
	startCalls()
	if r.makeRoom(now) {
		startCalls()
	}
	s.tidy()
	over := s.over() && !pace.Closed(r.over)
	if over {
		r.drained = s.drained()
		s.close()
	}
	r.account()
	r.notify(now)
	if over {
		close(r.over)
	}
	handled := s.handled
	s.handled = amount{}
	r.mu.Unlock()

	r.count(handled)
	return own
}

// makeRoom reports whether it had the scheduler give memory back. It does not while a commit is in
// doubt, whose records would be delivered again though it turned out to have covered them. It needs r.mu.
func (r *run) makeRoom(now time.Time) bool {
	if !r.scheduler.mustShed(now) || r.lease.InDoubt() {
		return false
	}
	if rewound := r.scheduler.shed(now); rewound {
		r.committed.Store(nil)
		r.stopReader()
	}
	return true
}

// account brings the budget up to date with what the scheduler holds. It needs r.mu.
func (r *run) account() {
	memory := &r.scheduler.memory
	copies := memory.copies.memory()
	r.budget.add(copies-r.copies, 0)
	r.copies = copies
	for _, claim := range memory.freed {
		claim.release()
	}
	memory.freed = nil
}

// notify wakes the run's other goroutines for what they have to do, now or later. It needs r.mu.
func (r *run) notify(now time.Time) {
	s := r.scheduler
	if r.hungry != nil && s.wantsPage(now) {
		close(r.hungry)
		r.hungry = nil
	}
	if problem := s.currentProblem(); problem != r.problem {
		r.problem = problem
		r.troubled.Ring()
	}
	at := s.wakeAt(now)
	if pending := r.alarmAt.After(now); !at.IsZero() && (!pending || at.Before(r.alarmAt)) {
		r.alarmAt = at
		r.alarm.Reset(at.Sub(now))
	}
	r.noteUnacked(now)
}

func (r *run) count(handled amount) {
	if handled.records > 0 {
		r.lease.AddLoad(handled.bytes)
		r.cfg.Metrics.Add(metrics.RecordsHandled, r.labels, handled.records)
		r.cfg.Metrics.Add(metrics.BytesHandled, r.labels, int(handled.bytes))
	}
}
