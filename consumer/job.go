package consumer

import (
	"slices"
	"sync"
	"time"
)

const (
	// A call that takes longer is slow enough for its records to be worth copying.
	quickCall = 10 * time.Millisecond
	// Copies of fewer records than this are not worth pooling.
	pooledRecords = 32
)

// A job is records that were taken for one call. Until they are done with it holds
// their lanes, so that no later record of theirs can start.
type job struct {
	// pieces are the records of the current or latest call. rest are those that were
	// left out to make a retry smaller, and follow them.
	pieces, rest []piece
	ranges       int // its part of the scheduler's

	// again is set once it has been parked. The handler may have acknowledged some of its records.
	again bool
	began mark // of the current call
	spare *[]Record
	history
}

// A call is what the handler, or the dead-letter callback, is to be given.
type call struct {
	// records is empty if all have been acknowledged meanwhile.
	records []Record
	lag     time.Duration
	// giveUpFor, unless nil, is the cause with which the one record goes to the dead-letter callback.
	giveUpFor error
}

// A result is how a call ended.
type result struct {
	err     error
	took    time.Duration
	stalled bool
	// blameless says that the store failed during the call, so that err says nothing about the records.
	blameless bool
	// skipped says that the call was not made.
	skipped bool
}

// begin returns a running job's call.
func (s *scheduler) begin(j *job) call {
	if j.again {
		s.removeDone(j)
		limit := s.limit()
		if j.suspects > 0 {
			limit.records = min(limit.records, max(j.suspects/2, 1))
		}
		j.pieces, j.rest = splitPieces(j.pieces, func(p piece, before amount) int { return p.fitting(before, limit) })
	}
	if len(j.pieces) == 0 {
		return call{}
	}
	j.began = s.evidence.now()
	j.othersWorked = s.evidence.workedSince(j.failedAt)
	c := call{records: s.lend(j), lag: j.pieces[len(j.pieces)-1].page.lag}
	if j.givingUp {
		c.giveUpFor = j.cause
	}
	return c
}

// removeDone gathers all of a job's records in its pieces, but for those that have been acknowledged.
func (s *scheduler) removeDone(j *job) {
	all := slices.Concat(j.pieces, j.rest)
	if len(all) > 0 && s.ledger.done.has(all[0].first()) {
		// The failures so far are not to be held against the record that is first now.
		j.history = history{cause: j.cause, failingSince: j.failingSince, retryAt: j.retryAt}
	}
	j.pieces, j.rest = s.withoutDone(all), nil
}

// withoutDone retires those records of a job's pieces that have been acknowledged, and returns the others.
func (s *scheduler) withoutDone(pieces []piece) (others []piece) {
	for _, rest := range pieces {
		for len(rest.records) > 0 {
			done := s.ledger.done.has(rest.first())
			n := 1
			for n < len(rest.records) && s.ledger.done.has(rest.records[n].ordinal) == done {
				n++
			}
			var p piece
			p, rest = rest.split(n)
			if done {
				s.retire(p)
			} else {
				others = append(others, p)
			}
		}
	}
	return others
}

var spares = sync.Pool{New: func() any { return new([]Record) }}

// lend returns the records of a call in a slice that the handler may keep, or
// filter in place and then fail. The job goes on with another.
func (s *scheduler) lend(j *job) []Record {
	for i := range j.pieces {
		// A page cannot be dropped while a call uses its memory.
		if p := &j.pieces[i]; !s.quick && p.amount().memory() < p.page.memory/4 {
			s.memory.copyOut(p)
		}
	}
	if p := &j.pieces[0]; len(j.pieces) == 1 && len(p.records) >= pooledRecords {
		lent := slices.Clip(p.records)
		j.spare = spares.Get().(*[]Record)
		*j.spare = append((*j.spare)[:0], lent...)
		p.records = *j.spare
		return lent
	}
	lent := make([]Record, 0, total(j.pieces).records)
	for _, p := range j.pieces {
		lent = append(lent, p.records...)
	}
	return lent
}

// finish takes in how a running job's call ended.
func (s *scheduler) finish(j *job, r result, now time.Time) {
	delete(s.running, j)
	if j.again {
		s.retrying--
	}
	switch {
	case r.skipped:
		s.park(j)
	case j.givingUp:
		s.finishDeadLetter(j, r.err, now)
	case r.err != nil:
		s.resize(total(j.pieces).records, r)
		s.failed(j, r, now)
	default:
		s.resize(total(j.pieces).records, r)
		s.succeeded(j)
	}
	j.spare = nil // unless it went back to the pool, the job's records are in it
}

func (s *scheduler) succeeded(j *job) {
	s.noteSuccess(j, total(j.pieces).records)
	for _, p := range j.pieces {
		s.ledger.accepted.add(s.ledger.spanOf(p.records))
	}
	s.endCall(j)
}

// endCall removes the records of a job's call, and parks it if it has others.
func (s *scheduler) endCall(j *job) {
	for _, p := range j.pieces {
		s.retire(p)
	}
	if j.spare != nil {
		clear(*j.spare)
		spares.Put(j.spare)
	}
	j.pieces = nil
	s.readAfter = time.Time{}
	s.park(j)
}

// park keeps a job until its retryAt, or ends it if it has no records left.
func (s *scheduler) park(j *job) {
	if len(j.pieces)+len(j.rest) == 0 {
		s.setCause(j, nil)
		s.ranges -= j.ranges
		return
	}
	j.again = true
	s.parked.push(int64(j.retryAt.Sub(s.began)), j)
}

// retire removes a piece of a job that has been handled.
func (s *scheduler) retire(p piece) {
	s.handled = s.handled.plus(p.amount())
	s.lanes.release(p)
	s.memory.remove(p)
	if s.keyed() && s.memory.held.records == 0 {
		s.lanes = lanes{} // a map keeps the size that it once had
	}
}
