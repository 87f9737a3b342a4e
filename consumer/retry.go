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
	// othersWorked says that the handler succeeded on other records between the failure
	// at failedAt and the latest call. owed is how many more such calls giving up needs.
	failedAt     mark
	othersWorked bool
	owed         int

	// suspects, unless 0, says that a bad record is among this many of the job's first.
	// Each call then takes half of them.
	suspects int
	// givingUp says that the next call is of the dead-letter callback, and guessed that this used up the worker's guess.
	givingUp, guessed bool
}

// narrowed returns what carries over to a part of the records that failed.
func (h history) narrowed() history {
	return history{cause: h.cause, failingSince: h.failingSince, failedAt: h.failedAt}
}

// failures is the part of a scheduler that knows what is going wrong.
type failures struct {
	failing int // jobs
	// problem is the latest that is worth reporting. It stands while anything is failing.
	problem *problem
	// guessed is set from a dead letter that used up the guess until the next call has returned.
	guessed bool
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
	if s.guessed {
		s.evidence.refund()
		s.guessed = false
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
	s.guessed = false
	if j.cause == nil {
		j.failingSince = now
	}
	s.setCause(j, r.err)
	failure := s.evidence.failed()

	_, paused := errors.AsType[retryError](r.err)
	excused := paused || r.blameless
	permanent := !excused && s.cfg.DeadLetter != nil && isPermanent(r.err)
	records, exhausted := total(j.pieces).records, false
	if !excused {
		j.countAttempt(records)
		exhausted = permanent || j.attempts >= s.cfg.Attempts
	}
	if !excused || s.keyed() && records > 1 {
		j.failedAt = cmp.Or(j.failedAt, failure)
	}
	if records == 1 && exhausted && s.giveUp(j, permanent, failure, now) {
		s.park(j)
		return
	}

	parts := s.splitByKey(j, permanent, failure)
	if narrow := exhausted || !excused && j.suspects > 0; narrow && len(parts) == 1 && records > 1 {
		j.suspects = records
		j.backoff.Reset()
	}
	for _, part := range parts {
		if permanent {
			s.park(part)
		} else {
			s.postpone(part, r.err, now)
		}
	}
}

func (j *job) countAttempt(records int) {
	if records != j.size {
		j.attempts, j.size = 0, records
	}
	j.attempts++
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
	if s.rangesLeft() <= 0 && len(s.lanes.ready) > 0 {
		err = fmt.Errorf("%w; the other keys wait too, as no more can be stored as done beyond it", err)
	}
	switch {
	case !paused:
		s.problem = &problem{problemHandler, err}
	case j.retryAt.Sub(j.failingSince) >= pausePatience:
		s.problem = &problem{problemPaused, err}
	}
	s.park(j)
}

// splitByKey divides a job that has just failed, at a mark, into two with half of its keys
// each, so that a bad key comes to hold up only itself. Or it returns the job alone.
func (s *scheduler) splitByKey(j *job, permanent bool, failure mark) []*job {
	whole := []*job{j}
	if !s.keyed() || s.failing >= maxBlindSplits && !permanent && !j.othersWorked {
		return whole
	}
	all := slices.Concat(j.pieces, j.rest)
	order := map[*lane]int{}
	for _, p := range all {
		if _, seen := order[p.lane]; !seen {
			order[p.lane] = len(order)
		}
	}
	if len(order) == 1 {
		return whole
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
		return whole
	}
	s.ranges += more
	s.failing++
	for i := range halves {
		halves[i].history = j.narrowed()
		halves[i].failedAt = failure
	}
	return []*job{&halves[0], &halves[1]}
}
