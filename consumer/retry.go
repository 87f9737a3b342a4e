package consumer

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/shardlease/shardlease/internal/pace"
)

const (
	problemHandler = "handler failed; retrying"
	problemPaused  = "handler asked to wait"
	// A shorter pause is ordinary back-pressure, and no problem.
	pausePatience = 10 * time.Second

	// In an outage every call fails, and splitting them all would leave a call for each
	// key to recover with. So with this many failing, only evidence splits another.
	maxBlindSplits = 64
)

func newBackoff() pace.Backoff {
	return pace.Backoff{Min: 200 * time.Millisecond, Max: 5 * time.Second}
}

// A history is how a job has failed.
type history struct {
	cause        error // nil while the job is not failing
	failingSince time.Time
	retryAt      time.Time
	backoff      pace.Backoff

	// attempts counts the failures of the same records, which are size in number.
	attempts, size int
	// firstFailed is when a call with these records among its own first failed, on the clock of the evidence.
	firstFailed int64
	// witnessed says that the handler worked on other records between then and the latest call.
	witnessed bool

	// suspects, unless 0, says that a bad record is among this many of the job's first.
	// Each call then takes half of them.
	suspects int
	// givingUp says that the next call is of the dead-letter callback, and guessed that this used up the worker's guess.
	givingUp, guessed bool
}

// narrowed returns what carries over to a part of the records that failed.
func (h history) narrowed() history {
	return history{cause: h.cause, failingSince: h.failingSince, firstFailed: h.firstFailed}
}

// failures is the part of a scheduler that knows what is going wrong.
type failures struct {
	failing int // jobs
	// problem is the latest that is worth reporting. It stands while anything is failing.
	problem *problem
	// guessing is set from a dead letter that used up the guess until the next call has returned.
	guessing bool
}

type problem struct {
	what  string
	cause error
}

// currentProblem returns nil if there is none. Each failure makes a new one.
func (s *scheduler) currentProblem() *problem {
	if s.failing == 0 && len(s.dropped) == 0 {
		s.problem = nil
	}
	return s.problem
}

func (s *scheduler) setCause(j *job, cause error) {
	if j.cause != nil {
		s.failing--
	}
	if cause != nil {
		s.failing++
	}
	j.cause = cause
}

// restart gives a job a clean history.
func (s *scheduler) restart(j *job) {
	s.setCause(j, nil)
	j.history = history{}
}

// noteSuccess learns from a call of so many records that returned nil.
func (s *scheduler) noteSuccess(j *job, records int) {
	s.evidence.succeeded(j.began)
	if s.guessing {
		// In an outage the call after a dead letter would have failed too.
		s.evidence.refund()
		s.guessing = false
	}
	// Records that succeed after failing show that there was no bad one to look for.
	recovered := j.attempts > 0 && j.size == records
	if suspects := j.suspects; suspects > records && !recovered {
		j.history = j.narrowed()
		j.suspects = suspects - records
	} else {
		s.restart(j)
	}
}

// failed decides what becomes of a job whose call of the handler returned an error.
func (s *scheduler) failed(j *job, r result, now time.Time) {
	records := total(j.pieces).records
	s.sizer.failed(sample{records, r.took}, r.stalled)
	s.quick, s.guessing = false, false
	if j.cause == nil {
		j.failingSince = now
	}
	s.setCause(j, r.err)

	if _, paused := errors.AsType[retryError](r.err); paused || r.blameless {
		s.postpone(j, r.err, now)
		return
	}
	j.countAttempt(records, s.evidence.failed())
	permanent := s.cfg.DeadLetter != nil && isPermanent(r.err)
	exhausted := permanent || j.attempts >= s.cfg.Attempts
	if records == 1 && exhausted && s.giveUp(j, permanent, now) {
		s.park(j)
		return
	}

	other := s.splitByKey(j, permanent)
	if other == nil && records > 1 && (exhausted || j.suspects > 0) {
		j.suspects = records
		j.backoff.Reset()
	}
	jobs := []*job{j}
	if other != nil {
		jobs = append(jobs, other)
	}
	for _, j := range jobs {
		if permanent {
			s.park(j)
		} else {
			s.postpone(j, r.err, now)
		}
	}
}

func (j *job) countAttempt(records int, at int64) {
	if records != j.size {
		j.attempts, j.size = 0, records
	}
	j.attempts++
	j.firstFailed = cmp.Or(j.firstFailed, at)
}

// postpone parks a job for as long as its error asks, or else for a delay that grows.
func (s *scheduler) postpone(j *job, err error, now time.Time) {
	if j.backoff.Max == 0 {
		j.backoff = newBackoff()
	}
	pause, paused := errors.AsType[retryError](err)
	if pause.delay > 0 {
		j.retryAt = now.Add(pause.delay)
	} else {
		j.retryAt = now.Add(j.backoff.Next())
	}
	switch {
	case !paused:
		s.problem = &problem{problemHandler, err}
	case j.retryAt.Sub(j.failingSince) >= pausePatience:
		s.problem = &problem{problemPaused, err}
	}
	s.park(j)
}

// giveUp reports whether a record that has had its attempts is now to go to the dead-letter callback.
func (s *scheduler) giveUp(j *job, permanent bool, now time.Time) bool {
	if s.cfg.DeadLetter == nil {
		return false
	}
	// A record uses up the guess even if it has no need to, since the evidence may be from just before an outage.
	j.guessed = !permanent && s.evidence.guess(now)
	j.givingUp = permanent || j.witnessed || j.guessed
	if j.givingUp {
		j.suspects = 1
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
		s.postpone(j, fmt.Errorf("%w; and the dead-letter callback: %w", j.cause, refusal), now)
		return
	}
	s.guessing = j.guessed
	s.ledger.complete(spanOf(j.pieces[0].records))
	s.restart(j)
	s.endCall(j)
}

// splitByKey moves half of a failed job's keys to a new job, so that a bad key comes
// to hold up only itself. It returns nil if it leaves the job whole.
func (s *scheduler) splitByKey(j *job, permanent bool) *job {
	if !s.keyed() || s.failing >= maxBlindSplits && !permanent && !j.witnessed {
		return nil
	}
	all := slices.Concat(j.pieces, j.rest)
	order := map[*lane]int{}
	for _, p := range all {
		if _, seen := order[p.lane]; !seen {
			order[p.lane] = len(order)
		}
	}
	if len(order) == 1 {
		return nil
	}
	var halves [2]job
	for _, p := range all {
		half := &halves[2*order[p.lane]/len(order)]
		if s.addsRange(half.pieces, p) {
			half.ranges++
		}
		half.pieces = append(half.pieces, p)
	}
	more := halves[0].ranges + halves[1].ranges - j.ranges
	if more > max(s.rangesLeft(), 0) {
		return nil
	}
	s.ranges += more
	s.failing++
	for i := range halves {
		halves[i].history = j.narrowed()
	}
	*j = halves[0]
	return &halves[1]
}
