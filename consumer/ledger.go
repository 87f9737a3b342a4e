package consumer

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/shardlease/shardlease/refresher"
)

// A ledger numbers the records that one hold of a shard reads, and knows which of
// them are done with. From that come the checkpoint, and the ranges beyond it
// that the next holder is to skip.
type ledger struct {
	// id is random and not 0, so that a record from another hold is recognised.
	id    uint32
	count uint64               // the ordinal of the next record to be read
	last  refresher.Checkpoint // resumes there

	done spanSet
	// accepted also has the records for which the handler has returned nil, and
	// which it has yet to acknowledge. Without ManualAck it points to done.
	accepted *spanSet
	// ahead is what is done with, and has not been read: by an earlier holder, or before a rewind.
	ahead []doneRange

	// readings are those that the checkpoint has not passed. The last is the current one.
	readings []reading
	// afterLoss is how far back a rewind may go: past the latest loss of data, and one ordinal more,
	// so that the checkpoint from which it reads is of the log as it is now.
	afterLoss uint64
	// ackedEnd is the ordinal after the last that the handler itself has acknowledged.
	ackedEnd uint64
	// longDoneEnd is where the records ended that were done with when this checkpoint interval began,
	// or by an earlier holder. A checkpoint that is still short of it is being held back.
	longDoneEnd uint64
}

// A reading is a stretch of records that were read without a rewind or a loss of data.
// A rewind gives ordinals out again, so an ordinal means nothing without its reading.
type reading struct {
	id uint32
	// end is the first ordinal that was taken back from it.
	end    uint64
	losses int // before it
}

var (
	errForeign = errors.New("it was not delivered under this hold")
	errDropped = errors.New("its call failed, and it has been dropped from memory to be delivered again")
	errReached = errors.New("the checkpoint has reached it already")
)

func newLedger(stored refresher.Progress, manualAck bool) *ledger {
	l := &ledger{id: rand.Uint32() | 1, last: stored.Checkpoint, done: spanSet{checkpoint: stored.Checkpoint}, ahead: decodeRanges(stored.Done)}
	l.accepted = &l.done
	if manualAck {
		l.accepted = &spanSet{checkpoint: stored.Checkpoint}
	}
	l.readings = []reading{{end: math.MaxUint64}}
	return l
}

func (l *ledger) reading() reading { return l.readings[len(l.readings)-1] }

// readingOf returns the reading of one of the ledger's records. One that has been
// forgotten had nothing beyond the checkpoint.
func (l *ledger) readingOf(r *Record) reading {
	for _, known := range slices.Backward(l.readings) {
		if known.id == r.reading {
			return known
		}
	}
	return reading{end: l.done.next}
}

// dropped reports whether the shard has been rewound to before a record, which then comes again under a new ordinal.
func (l *ledger) dropped(r *Record) bool { return r.ordinal >= l.readingOf(r).end }

// beginReading takes back the ordinals from count on.
func (l *ledger) beginReading(losses int) {
	next := reading{id: l.reading().id + 1, end: math.MaxUint64, losses: losses}
	for i := range l.readings {
		l.readings[i].end = min(l.readings[i].end, l.count)
	}
	l.readings = slices.DeleteFunc(l.readings, func(r reading) bool { return r.end <= l.done.next })
	l.readings = append(l.readings, next)
}

// lose notes that data was lost. The positions read so far may now be those of other records.
func (l *ledger) lose() {
	l.ahead = nil
	l.afterLoss = l.count + 1
	l.beginReading(l.reading().losses + 1)
}

// number enters the records that have been read. It reports whether they are uniform: all of
// one epoch, and none done with already. It adds up their bytes too, since for a quick handler
// each pass over a page is a good part of the whole cost.
func (l *ledger) number(records []Record) (bytes int64, uniform bool) {
	uniform = true
	previous, reading := &Record{Position: l.last.Position, SubSequence: l.last.SubSequence}, l.reading()
	for i := range records {
		r := &records[i]
		r.ledger, r.reading, r.ordinal = l.id, reading.id, l.count
		l.count++
		r.whole = r.SubSequence > 0 && r.place() != previous.place().next()
		previous = r
		bytes += r.bytes()
		uniform = uniform && r.Epoch == records[0].Epoch
		if len(l.ahead) > 0 && l.skip(r.start(), r.place(), r.Epoch) {
			l.complete(l.spanOf(records[i : i+1]))
			l.longDoneEnd = l.count
			uniform = false
		}
	}
	if len(records) > 0 {
		l.last = records[len(records)-1].Checkpoint()
	}
	return bytes, uniform
}

// skip forgets the ranges up to a place, which has now been read. It reports whether the record that ends there lies wholly inside one.
func (l *ledger) skip(from, to place, epoch int32) bool {
	for len(l.ahead) > 0 && l.ahead[0].to.compare(to) < 0 {
		l.ahead = l.ahead[1:]
	}
	if len(l.ahead) == 0 || l.ahead[0].from.compare(to) > 0 {
		return false
	}
	r := &l.ahead[0]
	inside := r.from.compare(from) <= 0 && r.epoch == epoch
	r.from = to.next()
	if r.to == to {
		l.ahead = l.ahead[1:]
	}
	return inside
}

// pass enters a place without a record, to which the checkpoint moves once all before it is done with.
func (l *ledger) pass(to refresher.Checkpoint) {
	at := placeOf(to)
	l.skip(at, at, to.Epoch)
	// After a truncation the place can be that of an earlier record, which may not be done with.
	// So the span's range leaves the place itself out.
	l.complete(span{first: l.count, last: l.count, from: at.next(), to: to, losses: l.reading().losses})
	l.count++
	l.last = to
}

// idle moves the checkpoint on in time, if all that was read is done with.
func (l *ledger) idle(until time.Time) {
	if l.done.next == l.count && !until.IsZero() {
		l.last.IdleUntil = until
		l.done.checkpoint, l.accepted.checkpoint = l.last, l.last
	}
}

// spanOf takes records with consecutive ordinals, of one reading and epoch.
func (l *ledger) spanOf(records []Record) span {
	first, last := &records[0], &records[len(records)-1]
	return span{first: first.ordinal, last: last.ordinal, from: first.start(), to: last.Checkpoint(), losses: l.readingOf(first).losses}
}

func (l *ledger) complete(s span) {
	l.done.add(s)
	if l.accepted != &l.done {
		l.accepted.add(s)
	}
}

// ack marks all the records as done with, or none. One that was dropped is passed over, as it will come again.
func (l *ledger) ack(records []Record) (foreign *Record) {
	for i := range records {
		if !l.owns(&records[i]) {
			return &records[i]
		}
	}
	for len(records) > 0 {
		n, end := 1, l.readingOf(&records[0]).end
		for n < len(records) && records[n].follows(&records[n-1]) && records[n].ordinal < end {
			n++
		}
		if records[0].ordinal < end {
			l.complete(l.spanOf(records[:n]))
			l.ackedEnd = max(l.ackedEnd, records[n-1].ordinal+1)
		}
		records = records[n:]
	}
	return nil
}

func (l *ledger) owns(r *Record) bool { return r.ledger == l.id }

// ackThrough marks a record and all before it as done with.
func (l *ledger) ackThrough(r *Record) error {
	err := l.checkOutstanding(r)
	if err == nil {
		l.complete(span{last: r.ordinal, to: r.Checkpoint()})
	}
	if errors.Is(err, errReached) {
		return nil
	}
	return err
}

// checkOutstanding says why the checkpoint cannot move on to a record, if so.
func (l *ledger) checkOutstanding(r *Record) error {
	switch {
	case !l.owns(r):
		return errForeign
	case l.dropped(r):
		return errDropped
	case r.ordinal < l.done.next:
		return errReached
	}
	return nil
}

// awaitsAcks reports whether the handler has accepted records that it has not acknowledged.
func (l *ledger) awaitsAcks() bool { return l.accepted.size() > l.done.size() }

// rewindLimit returns the least ordinal from which the shard can be read again.
// The handler must still be able to acknowledge what it has accepted. And a
// second reading might not notice a loss of data that the first one did.
func (l *ledger) rewindLimit() uint64 {
	if l.awaitsAcks() {
		return max(l.afterLoss, l.accepted.end())
	}
	return l.afterLoss
}

// rewind forgets the records from an ordinal on, which is not done with, and to
// which the checkpoint leads. Those that are done with will be skipped when they come again.
func (l *ledger) rewind(ordinal uint64, to refresher.Checkpoint) {
	l.ahead = l.withAhead(l.done.cut(ordinal))
	l.accepted.cut(ordinal)
	l.count, l.last = ordinal, to
	l.ackedEnd = min(l.ackedEnd, ordinal)
	l.longDoneEnd = min(l.longDoneEnd, ordinal)
	l.beginReading(l.reading().losses)
}

// ranges returns all that is done with beyond the checkpoint.
func (l *ledger) ranges() []doneRange { return l.withAhead(l.done.spans) }

func (l *ledger) withAhead(spans []*span) []doneRange {
	var ranges []doneRange
	for _, s := range spans {
		hasRecords := s.from.compare(placeOf(s.to)) <= 0
		if hasRecords && s.losses == l.reading().losses {
			ranges = append(ranges, doneRange{s.from, placeOf(s.to), s.to.Epoch})
		}
	}
	return append(ranges, l.ahead...)
}

// rangesLeft returns how many more ranges could be stored, once what is accepted is done with.
func (l *ledger) rangesLeft() int {
	return rangesThatFit(len(l.last.Position)) - len(l.accepted.spans) - len(l.ahead)
}

// endInterval begins a new checkpoint interval. It reports whether the checkpoint
// has failed to reach something that was done with before the old one began.
func (l *ledger) endInterval() (heldBack bool) {
	heldBack = l.done.next < l.longDoneEnd || len(l.ahead) > 0
	l.longDoneEnd = l.done.end()
	return heldBack
}
