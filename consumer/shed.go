package consumer

import (
	"math"
	"slices"
	"time"
)

const (
	// A shard that holds records looks this often at how full the budget is.
	lookAtBudgetEvery = 500 * time.Millisecond
	// A shard that is not failing may keep a page this long, however full that is.
	pagePatience = 2 * time.Second
	// A failing shard that has dropped records reads them again no sooner than this.
	rereadDelay = 5 * time.Second
	// A slow handler's page should last for this many calls.
	callsInAPage = 8
)

// pressure is what a scheduler needs to know of the worker's budget.
type pressure interface {
	// roomy reports whether there is room to read more than is needed at once.
	roomy() bool
	// crowded reports whether records that shards hold are keeping a reader waiting.
	crowded() bool
	// share is how much a shard may hold even then.
	share() int64
}

// shedding is the part of a scheduler that makes room for other shards.
type shedding struct {
	// recordMemory is the average of the latest page that had records.
	recordMemory int64
	shedAfter    time.Time
	// readAfter keeps a failing shard from reading again, at once, what it has just dropped.
	readAfter time.Time
	// hurryBefore is the ordinal before which records do not wait for a batch to fill.
	hurryBefore uint64
	// dropped has the failing jobs whose records were dropped, in the order of those.
	dropped []droppedJob
}

// A droppedJob keeps a history until its first record has been read again. Otherwise
// that would be retried too early, and never get to the end of its attempts.
type droppedJob struct {
	first place
	history
}

// wantsPage reports whether to read now.
func (s *scheduler) wantsPage(now time.Time) bool {
	switch {
	case s.asked || s.stopped || s.ended || now.Before(s.readAfter):
		return false
	case s.memory.held.records == 0, s.slotFree() && s.filling(now):
		return true
	case !s.keyed() && s.failing > 0:
		return false
	}
	nextBatchIsShort := s.cfg.BatchWait > 0 && !s.lanes.waiting.reaches(s.limit())
	useful := s.unstarted == nil || nextBatchIsShort || s.keyed() && s.starved()
	// Reading ahead must not take the room that other shards need to read at all.
	return useful && (s.budget.roomy() || s.memory.memory() < s.budget.share()/2)
}

// pageLimit returns the most that the next page should take. Beyond its share, what a
// slow handler does not soon get to would keep other shards waiting, and then be dropped.
func (s *scheduler) pageLimit() int64 {
	if s.quick || s.recordMemory == 0 {
		return math.MaxInt64
	}
	records := callsInAPage * float64(s.sizer.Limit()) * float64(s.cfg.Concurrency)
	return max(s.budget.share(), int64(min(records*float64(s.recordMemory), float64(s.cfg.ReadAhead))))
}

// starved reports whether a call could start, but every record waits behind another.
func (s *scheduler) starved() bool { return s.slotFree() && len(s.lanes.ready) == 0 }

// tidy copies waiting records out of their pages, if those are mostly handled and the shard has
// nothing to start. A stuck key has a few records on every page, and would otherwise keep them all
// in memory until the budget allowed no further read.
func (s *scheduler) tidy() {
	if s.starved() && s.memory.wasteful() && !s.budget.roomy() {
		s.copyOutIdle()
	}
}

// mustShed reports whether other shards are waiting for memory that this one is in no hurry to free.
func (s *scheduler) mustShed(now time.Time) bool {
	if s.asked || s.stopped || len(s.memory.pages) == 0 || now.Before(s.shedAfter) {
		return false
	}
	slow := len(s.parked) > 0 || s.filling(now) || now.Sub(s.memory.pages[0].at) >= pagePatience
	return slow && s.budget.crowded()
}

// shed brings the shard down to its share of the budget, as far as it can. It
// reports whether it dropped records, so that the shard must be read again from ledger.last.
func (s *scheduler) shed(now time.Time) (rewound bool) {
	share := s.budget.share()
	if s.slotFree() && s.filling(now) && s.memory.held.memory() > share {
		s.hurryBefore = s.ledger.count
		return false
	}
	s.shedAfter = now.Add(lookAtBudgetEvery)
	// A rewind must be to a record that is not done with, and the handler can acknowledge any that it has seen.
	for j := range s.parked.all {
		s.removeDone(j)
	}
	for j := range s.running {
		j.rest = s.withoutDone(j.rest)
	}
	rewound = s.dropBeyond(share, now)
	s.copyOutIdle()
	return rewound
}

// idlePieces returns those that are not in a running call.
func (s *scheduler) idlePieces() (idle []*piece) {
	include := func(pieces []piece) {
		for i := range pieces {
			idle = append(idle, &pieces[i])
		}
	}
	for _, l := range s.lanes.byKey {
		include(l.waiting)
	}
	for j := range s.parked.all {
		include(j.pieces)
		include(j.rest)
	}
	for j := range s.running {
		include(j.rest)
	}
	return idle
}

func (s *scheduler) copyOutIdle() {
	if s.memory.shared > 0 {
		for _, p := range s.idlePieces() {
			s.memory.copyOut(p)
		}
	}
	s.memory.removed = 0
}

// dropBeyond keeps the oldest records that fit in so many bytes, and those that
// cannot be dropped. It reports whether there were others.
func (s *scheduler) dropBeyond(room int64, now time.Time) bool {
	all, keepBefore := s.idlePieces(), s.ledger.rewindLimit()
	for j := range s.running {
		for i := range j.pieces {
			all = append(all, &j.pieces[i])
			keepBefore = max(keepBefore, j.pieces[i].end())
		}
	}
	slices.SortFunc(all, byOrdinal)
	var previous *Record
	for _, p := range all {
		for i := range p.records {
			room -= amountOf(p.records[i : i+1]).memory()
			if r := &p.records[i]; room < 0 && r.ordinal >= keepBefore {
				s.rewind(r.ordinal, previous, now)
				return true
			}
			previous = &p.records[i]
		}
	}
	return false
}

// rewind drops the records from an ordinal on. lastKept, unless nil, is the last held record before it.
func (s *scheduler) rewind(ordinal uint64, lastKept *Record, now time.Time) {
	if lastKept != nil && lastKept.ordinal == ordinal-1 {
		s.ledger.rewind(ordinal, lastKept.Checkpoint())
	} else {
		s.ledger.rewind(ordinal, s.ledger.accepted.resumeAt(ordinal))
	}
	s.ended, s.unstarted = false, nil
	s.hurryBefore = min(s.hurryBefore, ordinal)
	if s.failing > 0 || !s.opened {
		s.readAfter = now.Add(rereadDelay)
	}

	for _, p := range s.lanes.cut(ordinal) {
		s.memory.remove(p)
	}
	for j := range s.running {
		j.rest = s.dropFrom(j.rest, ordinal)
	}
	parked := s.parked
	s.parked = nil
	for j := range parked.all {
		if j.cause != nil && len(j.pieces) > 0 && j.pieces[0].first() >= ordinal {
			s.dropped = append(s.dropped, droppedJob{j.pieces[0].records[0].place(), j.history})
		}
		j.pieces = s.dropFrom(j.pieces, ordinal)
		s.park(j)
	}
	slices.SortFunc(s.dropped, func(a, b droppedJob) int { return a.first.compare(b.first) })
	if !s.keyed() && len(s.dropped) > 0 {
		s.readAfter = s.dropped[0].retryAt // nothing else can be called before then
	}
}

// dropFrom returns those of a job's pieces that come before an ordinal.
func (s *scheduler) dropFrom(pieces []piece, ordinal uint64) []piece {
	kept, others := splitAt(pieces, ordinal)
	for _, p := range others {
		s.lanes.release(p)
		s.memory.remove(p)
	}
	return slices.Clone(kept) // or the array would keep the others in memory
}

// resumeDropped reports whether a record that has just been read is the first of a dropped job, and parks it again.
func (s *scheduler) resumeDropped(record piece) bool {
	at := record.records[0].place()
	for len(s.dropped) > 0 && s.dropped[0].first.compare(at) < 0 {
		s.dropped = s.dropped[1:]
	}
	firstInLane := record.lane.out == 0 && len(record.lane.waiting) == 0
	if len(s.dropped) == 0 || s.dropped[0].first != at || !firstInLane {
		return false
	}
	j := &job{pieces: []piece{record}, history: s.dropped[0].history}
	s.dropped = s.dropped[1:]
	if s.addsRange(nil, record) {
		j.ranges++
		s.ranges++
	}
	record.lane.out++
	s.failing++
	s.park(j)
	return true
}

// forgetDropped forgets the dropped jobs whose records the stream no longer has.
func (s *scheduler) forgetDropped() {
	read := s.ledger.last
	for len(s.dropped) > 0 && (s.ended || !read.AtStart() && s.dropped[0].first.compare(placeOf(read)) <= 0) {
		s.dropped = s.dropped[1:]
	}
}
