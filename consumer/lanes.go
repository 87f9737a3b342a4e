package consumer

import "strings"

// A lane holds records that must be handled in order: with a concurrency of 1 all
// of a shard's, and otherwise those of one key.
type lane struct {
	key     laneKey
	waiting []piece
	amount  amount // of waiting
	// out counts its records that are in a job. No others may start until it is 0.
	out int
}

type laneKey struct {
	key string
	// alone gives a record without a key a lane to itself. It is its ordinal plus one.
	alone uint64
}

// joinQueue ranks the lane by its oldest record.
func (l *lane) joinQueue(q *queue[*lane]) { q.push(int64(l.waiting[0].first()), l) }

// lanes holds the records of a shard that have yet to be put in a job.
type lanes struct {
	byKey   map[laneKey]*lane
	waiting amount
	// ready has the lanes that have records waiting and none out, with the oldest record first.
	ready       queue[*lane]
	readyAmount amount
	// chosen is used only within take.
	chosen queue[*lane]
}

// lane returns a key's lane, which lasts until its last record is released.
func (ls *lanes) lane(key laneKey) *lane {
	if l := ls.byKey[key]; l != nil {
		return l
	}
	if ls.byKey == nil {
		ls.byKey = map[laneKey]*lane{}
	}
	key.key = strings.Clone(key.key) // the lane can outlast the page
	l := &lane{key: key}
	ls.byKey[key] = l
	return l
}

// push adds a piece at the end of its lane.
func (ls *lanes) push(p piece) {
	l := p.lane
	l.waiting = append(l.waiting, p)
	l.amount = l.amount.plus(p.amount())
	ls.waiting = ls.waiting.plus(p.amount())
	if l.out > 0 {
		return
	}
	ls.readyAmount = ls.readyAmount.plus(p.amount())
	if len(l.waiting) == 1 {
		l.joinQueue(&ls.ready)
	}
}

// oldest returns the first piece that could start. Some lane must be ready.
func (ls *lanes) oldest() piece { return ls.ready.first().waiting[0] }

// A spread chooses ready lanes for a call, oldest first: up to so many, or until they have enough between them.
type spread struct {
	lanes  int
	enough amount
}

// take removes the records for one call from the chosen lanes, oldest first. It stops at a piece that allow refuses.
func (ls *lanes) take(limit amount, over spread, allow func(taken []piece, next piece) bool) (taken []piece) {
	var offered amount
	for len(ls.ready) > 0 && len(ls.chosen) < over.lanes && !offered.reaches(over.enough) {
		l := ls.ready.pop()
		ls.readyAmount = ls.readyAmount.minus(l.amount)
		offered = offered.plus(l.amount)
		l.joinQueue(&ls.chosen)
	}
	var call amount
	for len(ls.chosen) > 0 {
		l := ls.chosen.first()
		n := l.waiting[0].fitting(call, limit)
		if n == 0 || !allow(taken, l.waiting[0]) {
			break
		}
		p := ls.takeFront(l, n)
		taken = append(taken, p)
		call = call.plus(p.amount())
		ls.chosen.pop()
		if len(l.waiting) > 0 {
			l.joinQueue(&ls.chosen)
		}
	}
	for len(ls.chosen) > 0 {
		ls.review(ls.chosen.pop())
	}
	return taken
}

func (ls *lanes) takeFront(l *lane, n int) piece {
	front, back := l.waiting[0].split(n)
	if len(back.records) > 0 {
		l.waiting[0] = back
	} else {
		l.waiting[0] = piece{} // or the array would keep the page in memory
		l.waiting = l.waiting[1:]
	}
	l.out += n
	l.amount = l.amount.minus(front.amount())
	ls.waiting = ls.waiting.minus(front.amount())
	return front
}

// release notes that a piece has left its job.
func (ls *lanes) release(p piece) {
	p.lane.out -= len(p.records)
	ls.review(p.lane)
}

// review puts a lane that is not among the ready ones where it now belongs.
func (ls *lanes) review(l *lane) {
	switch {
	case l.out > 0:
	case len(l.waiting) > 0:
		ls.readyAmount = ls.readyAmount.plus(l.amount)
		l.joinQueue(&ls.ready)
	default:
		delete(ls.byKey, l.key)
	}
}

// cut removes the waiting records from an ordinal on, and returns them.
func (ls *lanes) cut(ordinal uint64) (removed []piece) {
	old := ls.byKey
	*ls = lanes{byKey: map[laneKey]*lane{}}
	for key, l := range old {
		kept, others := splitAt(l.waiting, ordinal)
		removed = append(removed, others...)
		l.waiting, l.amount = nil, amount{}
		if l.out > 0 || len(kept) > 0 {
			ls.byKey[key] = l
		}
		for _, p := range kept {
			ls.push(p)
		}
	}
	return removed
}
