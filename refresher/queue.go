package refresher

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sort"
	"sync"
	"time"
)

const (
	// Further writes wait their turn. Ten thousand at once, as in a drain, would
	// all time out, and take the renewal of the worker lease with them.
	maxWrites = 64

	// A throttle halves the rate of writes, and an answer raises it by a tenth and by a step. The tenth makes
	// a high rate recover quickly. The step favours a low one, so that workers come to share a table evenly.
	growth = 1.1
	step   = 0.2 // writes a second

	// The gap between writes starts at this, and is dropped once it is under a tenth of that.
	firstGap = time.Millisecond
)

// A queue decides when writes are sent. While the table throttles them it spaces them out, so
// that capacity is left for renewals, which do not queue. Moves go first, since their leases stand
// still meanwhile, and then the rows that were written longest ago, so that every row has its turn.
type queue struct {
	timeout  time.Duration // of one write; the longest gaps are in proportion
	yieldsTo *Refresher    // or nil

	mu        sync.Mutex
	waiting   []*ticket // in order
	running   int
	gap       time.Duration
	lastSent  time.Time
	stretch   float64 // of the gap after that
	timer     *time.Timer
	lastEmpty time.Time // the latest time at which nothing was waiting
	throttle  error     // the latest
}

// A ticket is one write's place in a queue.
type ticket struct {
	written  time.Time // about when the row was last written; zero for a move
	admitted chan struct{}
	gap      time.Duration // the queue's, when it was admitted
}

// send calls write when its turn has come, and adjusts the pace to its outcome.
// Once hurried is closed, which may be nil, the write counts as a move.
func (q *queue) send(ctx context.Context, written time.Time, hurried <-chan struct{}, write func() error) error {
	t := q.join(written)
	select {
	case <-t.admitted:
	case <-ctx.Done():
	case <-hurried:
		if q.withdraw(t) {
			return q.send(ctx, time.Time{}, nil, write)
		}
	}
	err := context.Cause(ctx)
	if err == nil {
		err = write()
	}
	q.leave(t, err)
	return err
}

func (q *queue) join(written time.Time) *ticket {
	t := &ticket{written: written, admitted: make(chan struct{})}
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) == 0 {
		q.lastEmpty = time.Now()
	}
	place := sort.Search(len(q.waiting), func(i int) bool { return q.waiting[i].written.After(written) })
	q.waiting = slices.Insert(q.waiting, place, t)
	q.admit()
	return t
}

// withdraw reports false if the ticket has been admitted.
func (q *queue) withdraw(t *ticket) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	place := slices.Index(q.waiting, t)
	if place >= 0 {
		q.waiting = slices.Delete(q.waiting, place, place+1)
	}
	return place >= 0
}

// yielding reports whether the renewals that this queue is to leave room for have lately been throttled.
func (q *queue) yielding() bool {
	if q.yieldsTo == nil {
		return false
	}
	at := q.yieldsTo.renewalThrottled.Load()
	return at != nil && time.Since(*at) < q.timeout
}

func (q *queue) leave(t *ticket, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	select {
	case <-t.admitted:
		q.running--
		q.adjust(t.gap, err)
	default:
		q.waiting = slices.DeleteFunc(q.waiting, func(other *ticket) bool { return other == t })
	}
	q.admit()
}

// adjust goes by the gap at which a write was sent, so that many sent together count as one. It needs q.mu.
func (q *queue) adjust(sentAt time.Duration, err error) {
	answered := err == nil || Moved(err)
	switch {
	case errors.Is(err, ErrThrottled):
		q.gap, q.throttle = min(max(q.gap, 2*sentAt, firstGap), q.timeout/2), err
	case answered && sentAt == q.gap && q.gap > 0:
		rate := growth/q.gap.Seconds() + step
		q.gap = time.Duration(float64(time.Second) / rate)
		if q.gap < firstGap/10 {
			q.gap = 0
		}
	}
}

// admit lets through the writes that may go now, and sets the timer for the next. It needs q.mu.
func (q *queue) admit() {
	for len(q.waiting) > 0 && q.running < maxWrites {
		next, gap := q.waiting[0], q.gap
		// Another program may be what exhausts the table, and then slowing down would not help.
		// Moves are few, so they keep up a fair rate even so, unless that crowds the worker's renewals out.
		if next.written.IsZero() && !q.yielding() {
			gap = min(gap, q.timeout/10)
		}
		if wait := time.Duration(q.stretch*float64(gap)) - time.Since(q.lastSent); wait > 0 {
			q.admitAfter(wait)
			return
		}
		q.waiting = q.waiting[1:]
		q.running++
		q.lastSent, next.gap = time.Now(), q.gap
		// Evenly spaced writes could take each unit of capacity just as it is freed, and leave none for a renewal.
		q.stretch = 0.5 + rand.Float64()
		close(next.admitted)
	}
}

// admitAfter needs q.mu.
func (q *queue) admitAfter(wait time.Duration) {
	if q.timer != nil {
		q.timer.Stop()
	}
	q.timer = time.AfterFunc(wait, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.admit()
	})
}

// backlog returns the latest throttle if that has kept writes waiting for longer than one may take.
func (q *queue) backlog() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.gap == 0 || len(q.waiting) == 0 || time.Since(q.lastEmpty) < q.timeout {
		return nil
	}
	return q.throttle
}
