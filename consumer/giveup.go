package consumer

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// This file decides when a record that keeps failing goes to the dead-letter callback.
//
// Its failures alone prove nothing, since in an outage good records fail too. They count
// against it if the worker's handler succeeded on another record after it began to fail.
// If it gets through its attempts without that, there probably is an outage, and one stray
// success must not condemn every waiting record. It then needs as many attempts again, in
// a row, with a success elsewhere before each.
//
// A run of bad records on a quiet worker would never get that. So the worker may also
// give up one record in guessEvery on a guess. A guess is refunded if the shard's next
// call succeeds, which it would not in an outage, or if the callback refuses the record.

const guessEvery = 40 * time.Second

// A mark is a moment, given as how many calls had failed on the worker by then. With
// that in place of a time, a success has nothing to write while all is well.
type mark = int64

// evidence is what a worker knows, from all its shards, of whether its handler works.
type evidence struct {
	failures atomic.Int64
	// workedAt is when the latest call began that went on to succeed.
	workedAt atomic.Int64

	mu        sync.Mutex
	nextGuess time.Time
}

func (e *evidence) now() mark { return e.failures.Load() }

// failed notes a failure, and returns the moment just after it.
func (e *evidence) failed() mark { return e.failures.Add(1) }

func (e *evidence) succeeded(began mark) {
	for {
		known := e.workedAt.Load()
		if known >= began || e.workedAt.CompareAndSwap(known, began) {
			return
		}
	}
}

// workedSince reports whether a call that began after a failure has succeeded.
func (e *evidence) workedSince(failure mark) bool { return failure > 0 && e.workedAt.Load() >= failure }

// guess reports whether a record may be given up without evidence.
func (e *evidence) guess(now time.Time) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if now.Before(e.nextGuess) {
		return false
	}
	e.nextGuess = now.Add(guessEvery)
	return true
}

func (e *evidence) refund() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.nextGuess = time.Time{}
}

// giveUp reports whether a record that has had its attempts, and has just failed
// again at a mark, is now to go to the dead-letter callback.
func (s *scheduler) giveUp(j *job, permanent bool, failure mark, now time.Time) bool {
	if s.cfg.DeadLetter == nil {
		return false
	}
	if j.othersWorked {
		j.owed = max(j.owed-1, 0)
	} else {
		j.owed = s.cfg.Attempts
	}
	if j.owed > 0 {
		j.failedAt = failure
	}
	// A record uses up the guess even if it has no need to, since the evidence may be from just before an outage.
	j.guessed = !permanent && s.evidence.guess(now)
	j.givingUp = permanent || j.owed == 0 || j.guessed
	if j.givingUp {
		j.suspects = 1 // so that the call has just this record
	}
	return j.givingUp
}

// finishDeadLetter takes in the callback's answer. After a refusal the handler gets the record again.
func (s *scheduler) finishDeadLetter(j *job, refusal error, now time.Time) {
	if refusal != nil {
		if j.guessed {
			s.evidence.refund()
		}
		j.givingUp = false
		j.failedAt = s.evidence.failed() // what was known before may be out of date by the next offer
		s.postpone(j, fmt.Errorf("%w; and the dead-letter callback: %w", j.cause, refusal), now)
		return
	}
	s.guessed = j.guessed
	s.ledger.complete(s.ledger.spanOf(j.pieces[0].records))
	s.restart(j)
	s.endCall(j)
}
