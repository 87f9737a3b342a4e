package consumer

import (
	"slices"
	"sort"

	"github.com/shardlease/shardlease/refresher"
)

// acks tracks which records are done with. Its memory grows with the number of
// gaps, not of records.
type acks struct {
	next  uint64 // every ordinal before it is done
	spans []span // later ones that are, in order and never touching
}

type span struct {
	first, last uint64
	checkpoint  refresher.Checkpoint // of last
}

// add marks a span as done, and returns the new checkpoint if that moved.
func (a *acks) add(s span) (refresher.Checkpoint, bool) {
	if s.last < a.next {
		return refresher.Checkpoint{}, false
	}
	from := sort.Search(len(a.spans), func(i int) bool { return a.spans[i].last+1 >= s.first })
	to := from
	for ; to < len(a.spans) && a.spans[to].first <= s.last+1; to++ {
		s.first = min(s.first, a.spans[to].first)
		if other := a.spans[to]; other.last > s.last {
			s.last, s.checkpoint = other.last, other.checkpoint
		}
	}
	if s.first > a.next {
		a.spans = slices.Replace(a.spans, from, to, s)
		return refresher.Checkpoint{}, false
	}
	a.next, a.spans = s.last+1, a.spans[to:]
	return s.checkpoint, true
}
