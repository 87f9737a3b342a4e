package refresher

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/shardlease/shardlease/internal/overlap"
	"github.com/shardlease/shardlease/internal/pace"
)

// How many attempts one call makes before it reports a failure.
const maxAttempts = 4

// A Handle writes to one row, one write at a time.
//
// A call that fails with a [Moved] error is settled: nothing the handle sent
// can still land. After any other failure the outcome is unknown, and the
// handle remembers what it sent. Its next call settles that, by overtaking it
// or by finding that it landed and building on it.
type Handle struct {
	refresher *Refresher

	// turn is full during a call, so that changes land in the order of their calls.
	// A renewal changes nothing, and does without it: a call can wait long for a table that throttles.
	turn       chan struct{}
	sending    chan struct{} // full during an attempt
	unanswered []version     // all expect current; guarded by sending
	assignee   string        // whom a release has made the owner; guarded by sending

	// place is the row's in the queue: when it was last written, or later. It is guarded by turn.
	place  time.Time
	failed bool // the latest call that queued did; guarded by turn
	// hurried is closed once the row's writes hold up a handoff.
	hurried chan struct{}

	mu        sync.Mutex // taken to change current, and to read it without the turn
	current   version
	committed string // the id of the latest transaction that landed
}

type version struct {
	lease       Lease
	sent        time.Time
	call        *call // that sent it, unless it is a transaction
	transaction bool
}

// A call is a write that a handle has been asked to make, in however many attempts.
type call struct {
	priority priority
	timeout  time.Duration // of each request
	change   func(*Lease) error
}

// A priority says what a write may be kept waiting for.
type priority int

const (
	// renewal is for a write on which a deadline depends. It does not queue.
	renewal priority = iota
	// move is for one that changes who runs a lease. It goes to the front of the queue.
	move
	// routine is for one that can wait, such as a checkpoint.
	routine
)

// Lease returns a copy of the row as last known.
func (h *Handle) Lease() Lease {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.current.lease.Clone()
}

// Sent returns when the handle sent its latest write that is known to have
// landed, or the zero time. Nobody saw that counter earlier, so deadlines count from it.
func (h *Handle) Sent() time.Time {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.current.sent
}

var (
	errNothingToChange = errors.New("nothing to change")
	errEarlierLanded   = errors.New("an earlier call's write landed")
)

// ifOwned refuses a change that was queued behind the release of the lease.
func (h *Handle) ifOwned(change func(*Lease)) func(*Lease) error {
	return func(l *Lease) error {
		if h.released(*l) {
			return &ConflictError{*l}
		}
		change(l)
		return nil
	}
}

// released needs h.sending.
func (h *Handle) released(l Lease) bool { return l.Owner == "" || l.Owner == h.assignee }

func (h *Handle) write(ctx context.Context, p priority, change func(*Lease) error) error {
	return h.writeInTurn(ctx, &call{p, h.refresher.timeout, change})
}

func (h *Handle) writeInTurn(ctx context.Context, c *call) error {
	return h.inTurn(ctx, func(place time.Time) error { return h.retry(ctx, c, place) })
}

// inTurn calls write with the turn, and gives it the row's place in the queue.
func (h *Handle) inTurn(ctx context.Context, write func(place time.Time) error) error {
	return holding(ctx, h.turn, func() error {
		if sent := h.Sent(); sent.After(h.place) {
			h.place = sent
		}
		err := write(h.place)
		// One failure may be bad luck. A row that kept its place through more would starve the others.
		if err != nil && h.failed {
			h.place = time.Now()
		}
		h.failed = err != nil
		return err
	})
}

// Hurry puts the handle's writes, those that wait already too, at the front of the queue. It is
// for a lease that is to be handed over, whose handler cannot return while it waits for one.
func (h *Handle) Hurry() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !pace.Closed(h.hurried) {
		close(h.hurried)
	}
}

// retry makes attempts until one settles the call, or too many have failed.
// A write that is throttled keeps its place in the queue.
func (h *Handle) retry(ctx context.Context, c *call, place time.Time) error {
	backoff := pace.Backoff{Min: c.timeout / 200, Max: c.timeout / 20}
	for attempt := 1; ; attempt++ {
		err := h.whenDue(ctx, c.priority, place, func() error {
			err := h.attempt(ctx, c)
			if errors.Is(err, errEarlierLanded) {
				return h.attempt(ctx, c) // on top of that one
			}
			return err
		})
		if errors.Is(err, ErrThrottled) && c.priority == renewal {
			backoff.Min = backoff.Max // it has no queue to space it out
			h.refresher.renewalThrottled.Store(new(time.Now()))
		}
		if err == nil || Moved(err) || Permanent(err) || attempt >= maxAttempts || !backoff.Wait(ctx) {
			return err
		}
	}
}

// whenDue calls send, with h.sending, once a write of this priority and place in the queue may go.
func (h *Handle) whenDue(ctx context.Context, p priority, place time.Time, send func() error) error {
	alone := func() error { return holding(ctx, h.sending, send) }
	switch p {
	case renewal:
		return holding(ctx, h.refresher.renewals, alone)
	case move:
		return h.refresher.writes.send(ctx, time.Time{}, nil, alone)
	default:
		return h.refresher.writes.send(ctx, place, h.hurried, alone)
	}
}

// attempt makes the call's change to the row as last known, and sends that. It needs h.sending.
func (h *Handle) attempt(ctx context.Context, c *call) error {
	old, next := h.current.lease, h.current.lease.Clone()
	// Even with nothing to change, a write is needed to overtake unanswered ones.
	if err := c.change(&next); errors.Is(err, errNothingToChange) {
		if len(h.unanswered) == 0 {
			return nil
		}
	} else if err != nil {
		return err
	}
	next.Counter++
	next.WriteID = newWriteID()
	sent := time.Now()
	h.unanswered = append(h.unanswered, version{lease: next, sent: sent, call: c})

	// The requests of one attempt are alike, so at most one lands, and not before the first was sent.
	landed, err := overlap.Do(ctx, c.timeout, func(ctx context.Context) (int, error) {
		putCtx, cancel := context.WithDeadline(ctx, sent.Add(c.timeout))
		defer cancel()
		err := h.refresher.put(putCtx, old, next)
		if errors.Is(err, ErrConflict) {
			return h.findLanded(ctx, c.timeout)
		}
		return len(h.unanswered) - 1, err
	})
	if err != nil {
		return err
	}
	mine := h.unanswered[landed].call == c
	h.adopt(h.unanswered[landed])
	if !mine {
		return errEarlierLanded
	}
	return nil
}

// findLanded reads the row after a conflict, and returns which unanswered write it holds. That can be
// the very one that was refused, if it was sent twice. Otherwise the error is a [ConflictError].
func (h *Handle) findLanded(ctx context.Context, timeout time.Duration) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	stored, err := h.refresher.store.Get(ctx, h.refresher.space, h.current.lease.Key)
	if err != nil {
		return 0, err
	}
	// The id alone is no proof, because KCL keeps it when it steals.
	landed := slices.IndexFunc(h.unanswered, func(v version) bool {
		return v.lease.WriteID == stored.WriteID && v.lease.SameVersion(stored)
	})
	if landed < 0 {
		return 0, &ConflictError{stored}
	}
	return landed, nil
}

func (h *Handle) adopt(v version) {
	h.unanswered = nil
	h.mu.Lock()
	defer h.mu.Unlock()
	h.current = v
	if v.transaction {
		h.committed = v.lease.WriteID
	}
}

// holding calls do while it holds one of the tokens.
func holding(ctx context.Context, tokens chan struct{}, do func() error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	select {
	case tokens <- struct{}{}:
		defer func() { <-tokens }()
		return do()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
