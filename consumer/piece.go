package consumer

import (
	"cmp"
	"slices"
)

// A piece is consecutive records of one page, one lane and one leader epoch. It is
// what the scheduler moves about, so that a batch in strict order costs it no more than one record.
type piece struct {
	records []Record
	bytes   int64
	page    *heldPage
	lane    *lane
	// copied says that the records no longer share the page's memory.
	copied bool
}

func (p piece) amount() amount { return amount{len(p.records), p.bytes} }
func (p piece) first() uint64  { return p.records[0].ordinal }

// end returns the ordinal after its last.
func (p piece) end() uint64 { return p.first() + uint64(len(p.records)) }

// split returns the first n records and the others. Either may be none.
func (p piece) split(n int) (front, back piece) {
	front, back = p, p
	front.records, back.records = p.records[:n], p.records[n:]
	if n < len(p.records) {
		front.bytes = amountOf(front.records).bytes
	}
	back.bytes -= front.bytes
	return front, back
}

// before returns how many of its records come before an ordinal.
func (p piece) before(ordinal uint64) int {
	return int(min(max(ordinal, p.first()), p.end()) - p.first())
}

// fitting returns how many of its records can join a call that has some already. An empty call takes any record.
func (p piece) fitting(call, limit amount) int {
	room := limit.minus(call)
	n := min(len(p.records), room.records)
	if p.bytes <= room.bytes {
		return n
	}
	for i := range n {
		room.bytes -= p.records[i].bytes()
		if room.bytes < 0 && call.records+i > 0 {
			return i
		}
	}
	return n
}

func total(pieces []piece) (sum amount) {
	for _, p := range pieces {
		sum = sum.plus(p.amount())
	}
	return sum
}

// splitPieces divides pieces at the first record for which keep leaves no room.
// keep is given a piece and the amount before it, and returns how many of its records to keep.
func splitPieces(pieces []piece, keep func(p piece, before amount) int) (kept, others []piece) {
	var sum amount
	for i, p := range pieces {
		n := keep(p, sum)
		if n == 0 {
			return slices.Clip(pieces[:i]), pieces[i:]
		}
		if n < len(p.records) {
			front, back := p.split(n)
			return append(slices.Clone(pieces[:i]), front), append([]piece{back}, pieces[i+1:]...)
		}
		sum = sum.plus(p.amount())
	}
	return pieces, nil
}

// splitAt divides pieces, which are in order, at an ordinal.
func splitAt(pieces []piece, ordinal uint64) (before, others []piece) {
	return splitPieces(pieces, func(p piece, _ amount) int { return p.before(ordinal) })
}

func byOrdinal(a, b *piece) int { return cmp.Compare(a.first(), b.first()) }
