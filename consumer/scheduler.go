package consumer

import (
	"sync/atomic"
	"time"

	"github.com/shardlease/shardlease/internal/sizer"
	"github.com/shardlease/shardlease/refresher"
)

// A scheduler stands between the pages of one shard and its handler. It decides
// what each call is given and when, what is retried or given up, when to read, and
// what to drop when memory is short.
//
// It is a state machine: it is told the time, never waits, and does no I/O. A run
// feeds it events under one lock, and carries out what it decides.
//
// A record goes from its page into a lane (lanes.go), and from there into a job
// (job.go, sizing.go), which is called until it has succeeded (retry.go) or been given up
// (giveup.go). The ledger then moves the checkpoint. shed.go keeps all this within the budget.
type scheduler struct {
	surroundings
	began time.Time

	ledger *ledger
	sizer  sizer.Sizer
	memory heldPages
	lanes  lanes

	running  map[*job]bool
	parked   queue[*job] // the jobs that wait to be called again, soonest first
	retrying int         // of the running jobs, those that had been parked
	// ranges is how many the jobs could add to the ledger. They must all fit in what a handoff stores.
	ranges int
	// shortOfRanges is set when a call has been kept smaller for that, until the backlog is gone.
	shortOfRanges bool

	opened  bool // the handler is ready for calls
	asked   bool // the shard is being handed over
	stopped bool // no call may start
	ended   bool // the shard's last page has been read
	// unstarted is the newest page, until one of its records is in a job.
	unstarted *heldPage
	// quick says that the latest call succeeded in next to no time.
	quick bool
	// handled is what has been handled since the caller last cleared it.
	handled amount

	failures
	shedding
}

// surroundings are what a scheduler shares with those of other shards.
type surroundings struct {
	cfg      *Config
	evidence *evidence
	budget   pressure
	// filledLimit is the latest limit on a call with BatchWait, in any shard of the stream.
	filledLimit *atomic.Int64
}

func newScheduler(shared surroundings, stored refresher.Progress, now time.Time) *scheduler {
	return &scheduler{
		surroundings: shared, began: now, running: map[*job]bool{},
		ledger: newLedger(stored, shared.cfg.ManualAck), sizer: newSizer(shared.cfg, int(shared.filledLimit.Load())),
	}
}

// add takes in a page that has been read, and returns the memory that it takes.
func (s *scheduler) add(f fetched, now time.Time) (memory int64) {
	if f.Lost != nil {
		s.ledger.lose()
		s.dropped = nil
	}
	bytes, uniform := s.ledger.number(f.Records)
	page := &heldPage{at: now, lag: f.Lag, claim: f.claim, memory: amount{len(f.Records), bytes}.memory()}
	var kept amount
	for rest := (piece{records: f.Records, bytes: bytes, page: page}); len(rest.records) > 0; {
		var p piece
		p, rest = rest.split(s.pieceLength(rest.records, uniform))
		if uniform || !s.ledger.done.has(p.first()) {
			kept = kept.plus(p.amount())
			s.enqueue(p)
		}
	}
	s.memory.add(page, kept)
	if kept.records > 0 {
		s.unstarted = page
		s.recordMemory = page.memory / int64(len(f.Records))
	}
	if f.Passed != nil {
		s.ledger.pass(*f.Passed)
	}
	s.ledger.idle(f.IdleUntil)
	s.ended = f.End
	s.forgetDropped()
	return page.memory
}

// pieceLength returns how many of the first records belong in one piece.
func (s *scheduler) pieceLength(records []Record, uniform bool) int {
	if uniform && !s.keyed() {
		return len(records)
	}
	first, done := &records[0], &s.ledger.done
	for n := 1; n < len(records); n++ {
		r := &records[n]
		alike := uniform || r.Epoch == first.Epoch && done.has(r.ordinal) == done.has(first.ordinal)
		if !alike || s.laneKey(r) != s.laneKey(first) {
			return n
		}
	}
	return len(records)
}

func (s *scheduler) keyed() bool { return s.cfg.Concurrency > 1 }

func (s *scheduler) laneKey(r *Record) laneKey {
	switch {
	case !s.keyed():
		return laneKey{}
	case r.NullKey:
		return laneKey{alone: r.ordinal + 1}
	}
	return laneKey{key: r.Key}
}

func (s *scheduler) enqueue(p piece) {
	p.lane = s.lanes.lane(s.laneKey(&p.records[0]))
	for len(s.dropped) > 0 && len(p.records) > 0 {
		var first piece
		first, p = p.split(1)
		if !s.resumeDropped(first) {
			s.lanes.push(first)
		}
	}
	if len(p.records) > 0 {
		s.lanes.push(p)
	}
}

// start returns a job to call now, or nil. The caller passes it to begin, and then to finish.
func (s *scheduler) start(now time.Time) *job {
	if !s.slotFree() || s.stopped {
		return nil
	}
	// Calls that fail slowly must not crowd out the other keys. So retries go first
	// only for half of the slots, and leave one for records that are yet to be read.
	j := s.nextRetry(now, s.cfg.Concurrency/2)
	if j == nil {
		j = s.nextFresh(now)
	}
	if j == nil {
		j = s.nextRetry(now, s.cfg.Concurrency-1)
	}
	if j != nil {
		s.running[j] = true
	}
	return j
}

func (s *scheduler) slotFree() bool { return s.opened && len(s.running) < s.cfg.Concurrency }

func (s *scheduler) nextRetry(now time.Time, slots int) *job {
	if s.asked || len(s.parked) == 0 || s.parked.first().retryAt.After(now) || s.retrying >= max(slots, 1) {
		return nil
	}
	s.retrying++
	return s.parked.pop()
}

func (s *scheduler) nextFresh(now time.Time) *job {
	// A handoff starts only a batch that was waiting to fill.
	leftToNextHolder := s.asked && (s.cfg.BatchWait == 0 || s.lanes.waiting.reaches(s.limit()))
	if len(s.lanes.ready) == 0 || leftToNextHolder || s.filling(now) {
		return nil
	}
	// The oldest record adds no range, so it can always start.
	ranges, left := 0, s.rangesLeft()
	pieces := s.lanes.take(s.limit(), s.spread(), func(taken []piece, next piece) bool {
		if !s.addsRange(taken, next) {
			return true
		}
		if ranges >= left {
			s.shortOfRanges = true
			return false
		}
		ranges++
		return true
	})
	if len(pieces) == 0 {
		return nil
	}
	if pieces[len(pieces)-1].page == s.unstarted {
		s.unstarted = nil
	}
	s.ranges += ranges
	return &job{pieces: pieces, ranges: ranges}
}

// filling reports whether the records that could start are to wait for more.
func (s *scheduler) filling(now time.Time) bool {
	if s.cfg.BatchWait == 0 || s.asked || s.ended || len(s.lanes.ready) == 0 {
		return false
	}
	hurried := s.lanes.oldest().first() < s.hurryBefore
	return !hurried && !s.lanes.readyAmount.reaches(s.limit()) && now.Before(s.fillBy())
}

func (s *scheduler) fillBy() time.Time { return s.lanes.oldest().page.at.Add(s.cfg.BatchWait) }

func (s *scheduler) rangesLeft() int { return s.ledger.rangesLeft() - s.ranges }

// addsRange reports whether a piece, once it is done with after those before it, could need a range of its own.
func (s *scheduler) addsRange(before []piece, p piece) bool {
	if len(before) > 0 && before[len(before)-1].end() == p.first() {
		return false
	}
	return p.first() > 0 && !s.ledger.accepted.has(p.first()-1)
}

// drained reports whether the shard has been read to its end, and every record handled.
func (s *scheduler) drained() bool { return s.ended && s.memory.held.records == 0 }

// over reports whether the last call has returned. start must just have returned nil.
func (s *scheduler) over() bool {
	return s.opened && len(s.running) == 0 && (s.stopped || s.asked || s.drained())
}

// close drops every record. No job may be running.
func (s *scheduler) close() {
	s.stopped = true
	s.memory.clear()
	s.lanes, s.parked = lanes{}, nil
	s.failures, s.shedding = failures{}, shedding{}
}

// wakeAt returns when time alone could change a decision, or the zero time.
func (s *scheduler) wakeAt(now time.Time) (at time.Time) {
	consider := func(t time.Time) {
		if t.After(now) && (at.IsZero() || t.Before(at)) {
			at = t
		}
	}
	if len(s.parked) > 0 {
		consider(s.parked.first().retryAt)
	}
	if s.filling(now) {
		consider(s.fillBy())
	}
	if len(s.memory.pages) > 0 {
		consider(now.Add(lookAtBudgetEvery))
	}
	consider(s.readAfter)
	return at
}
