package consumer

import (
	"slices"
	"sort"
	"strings"

	"github.com/shardlease/shardlease/refresher"
)

// A span is the records with the ordinals from first to last.
type span struct {
	first, last uint64
	from        place                // where the first begins
	to          refresher.Checkpoint // resumes after the last
	losses      int                  // how often the source had reported lost data before them
}

// sameLog reports whether one range of positions can stand for both spans. A
// truncated log uses its offsets again, so that takes one epoch and no loss in between.
func (s span) sameLog(other *span) bool {
	return s.to.Epoch == other.to.Epoch && s.losses == other.losses
}

// A spanSet is a set of records. Its memory grows with the number of gaps, not of records.
type spanSet struct {
	// Every ordinal before next is in the set, and checkpoint resumes there.
	next       uint64
	checkpoint refresher.Checkpoint
	// spans are the later records, in order. Two touch only if they are not of the same log.
	// There can be thousands, which move up or down with most changes; hence pointers.
	spans []*span
}

func (set *spanSet) add(s span) {
	switch {
	case s.last < set.next:
	case s.first <= set.next:
		set.advance(s)
	default:
		set.insert(s)
	}
}

// advance moves next past a span, and past those that this joins up with.
func (set *spanSet) advance(s span) {
	set.next, set.checkpoint = s.last+1, s.to
	for len(set.spans) > 0 && set.spans[0].first <= set.next {
		if joined := set.spans[0]; joined.last >= set.next {
			set.next, set.checkpoint = joined.last+1, joined.to
		}
		set.spans = set.spans[1:]
	}
}

func (set *spanSet) insert(s span) {
	// A position shares its memory with those of other records, and a span can last for long.
	s.from.position = strings.Clone(s.from.position)
	s.to.Position = strings.Clone(s.to.Position)

	start := set.search(s.first - 1)
	if start < len(set.spans) && set.spans[start].last < s.first && !s.sameLog(set.spans[start]) {
		start++
	}
	end := start
	for ; end < len(set.spans) && set.spans[end].first <= s.last+1; end++ {
		other := set.spans[end]
		if other.first > s.last && !s.sameLog(other) {
			break
		}
		if other.first < s.first {
			s.first, s.from = other.first, other.from
		}
		if other.last > s.last {
			s.last, s.to = other.last, other.to
		}
	}
	set.spans = slices.Replace(set.spans, start, end, &s)
}

// search returns the index of the first span that ends at or after an ordinal.
func (set *spanSet) search(ordinal uint64) int {
	return sort.Search(len(set.spans), func(i int) bool { return set.spans[i].last >= ordinal })
}

func (set *spanSet) has(ordinal uint64) bool {
	if ordinal < set.next {
		return true
	}
	i := set.search(ordinal)
	return i < len(set.spans) && set.spans[i].first <= ordinal
}

// end returns the ordinal after the last one in the set.
func (set *spanSet) end() uint64 {
	if len(set.spans) == 0 {
		return set.next
	}
	return set.spans[len(set.spans)-1].last + 1
}

// size returns how many records are in the set.
func (set *spanSet) size() uint64 {
	size := set.next
	for _, s := range set.spans {
		size += s.last - s.first + 1
	}
	return size
}

// resumeAt returns the checkpoint before an ordinal that is not in the set, and
// is the first of all or follows one that is.
func (set *spanSet) resumeAt(ordinal uint64) refresher.Checkpoint {
	if ordinal == set.next {
		return set.checkpoint
	}
	return set.spans[set.search(ordinal-1)].to
}

// cut removes the spans after an ordinal that is not in the set, and returns them.
func (set *spanSet) cut(ordinal uint64) []*span {
	i := set.search(ordinal)
	removed := set.spans[i:]
	set.spans = slices.Clip(set.spans[:i])
	return removed
}
