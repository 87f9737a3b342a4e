package tenancy

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/shardlease/shardlease/internal/expiry"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/internal/term"
	"github.com/shardlease/shardlease/refresher"
)

// A Hold is one acquisition of a lease.
type Hold struct {
	rows        *Rows
	key         string
	handle      *refresher.Handle
	term        *term.Term
	turn        chan struct{} // keeps a write and its change of the deadline together
	rescheduled pace.Bell

	// Guarded by turn.
	releases int   // attempts so far
	refused  error // why the first attempt failed for good

	mu      sync.Mutex
	granted time.Duration
	due     time.Time // of the next renewal
}

// Lease returns the row as last known.
func (h *Hold) Lease() refresher.Lease { return h.handle.Lease() }

// Context returns a context that ends with the hold.
func (h *Hold) Context() context.Context { return h.term.Context() }

// Err reads the clock, and returns why the hold is over, or nil.
func (h *Hold) Err() error { return h.term.Err() }

// Deadline is when the hold ends unless it is renewed.
func (h *Hold) Deadline() time.Time { return h.term.Until() }

// Granted is the duration of the latest grant or renewal.
func (h *Hold) Granted() time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.granted
}

// Renew replaces the time that is left by d.
func (h *Hold) Renew(ctx context.Context, d time.Duration) error {
	return h.write(ctx, func(ctx context.Context) error {
		// A shorter duration binds once it is sent, since it may land without a reply.
		now := time.Now()
		h.term.Shorten(expiry.Deadline(now, d))
		h.schedule(func() {
			if due := now.Add(expiry.RenewEvery(d)); due.Before(h.due) {
				h.due = due
			}
		})
		err := h.handle.Amend(ctx, expiry.CallTimeout(d), func(l *refresher.Lease) bool {
			h.rows.stamp(l, d)
			return true
		})
		if err == nil {
			sent := h.handle.Sent()
			h.term.Extend(expiry.Deadline(sent, d))
			h.schedule(func() { h.granted, h.due = d, sent.Add(expiry.RenewEvery(d)) })
		}
		return err
	})
}

func (h *Hold) schedule(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
	h.rescheduled.Ring()
}

// Amend writes a change, and leaves the deadline as it is.
func (h *Hold) Amend(ctx context.Context, edit func(*refresher.Lease)) error {
	return h.write(ctx, func(ctx context.Context) error {
		return h.handle.Amend(ctx, expiry.CallTimeout(h.Granted()), func(l *refresher.Lease) bool {
			edit(l)
			return true
		})
	})
}

// write returns nil only if the write landed and the hold still lasts.
func (h *Hold) write(ctx context.Context, send func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(h.Context(), cancel)()
	err := h.inTurn(ctx, func() error {
		if over := h.Err(); over != nil {
			return over
		}
		return send(ctx)
	})
	if refresher.Moved(err) {
		h.term.End(h.taken(err))
	}
	if over := h.Err(); over != nil {
		return over
	}
	return err
}

func (h *Hold) inTurn(ctx context.Context, do func() error) error {
	select {
	case h.turn <- struct{}{}:
		defer func() { <-h.turn }()
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return do()
}

func (h *Hold) taken(err error) error {
	if conflict, ok := errors.AsType[*refresher.ConflictError](err); ok {
		// The row's owner is a random token, which tells the reader nothing.
		if holder := Sight(conflict.Stored).Timed.Holder; holder != "" {
			return fmt.Errorf("%w: %q was taken, and its latest holder is %q", h.rows.lost, h.key, holder)
		}
	}
	return fmt.Errorf("%w: %q was taken: %s", h.rows.lost, h.key, err.Error())
}

// Drop ends the hold and leaves the row alone. If it was over already, it returns why.
func (h *Hold) Drop() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	err := h.Err()
	h.term.End(fmt.Errorf("%w: %q: %w", h.rows.lost, h.key, ErrGivenUp))
	return err
}

// Release ends the hold and then frees the row, unless another has taken it.
// After a failure of the store it can be called again.
func (h *Hold) Release(ctx context.Context) error {
	_ = h.Drop() // the row's version decides
	return h.inTurn(ctx, func() error {
		err := h.handle.Amend(ctx, expiry.CallTimeout(h.Granted()), func(l *refresher.Lease) bool {
			h.releases++
			held := l.Owner != ""
			l.Owner, l.Fields = "", nil
			return held
		})
		switch {
		case !refresher.Moved(err):
			return err
		case h.releases > 1 && h.refused == nil:
			return nil // an attempt without a reply may be what freed it
		}
		h.refused = h.taken(err)
		return h.refused
	})
}

var errNoAnswer = fmt.Errorf("%w: no answer in time", refresher.ErrUnavailable)

// Keep calls renew whenever a renewal is due, until ctx or the hold ends. It
// returns why the last renewal failed, if it did.
func (h *Hold) Keep(ctx context.Context, renew func(context.Context) error) (last error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(h.Context(), cancel)()
	for ctx.Err() == nil && h.Err() == nil {
		h.mu.Lock()
		wait := time.Until(h.due)
		h.mu.Unlock()
		if wait > 0 {
			h.rescheduled.Wait(ctx, wait)
			continue
		}
		if err := renew(ctx); ctx.Err() == nil && h.Err() == nil {
			last = err
		} else if last == nil && err != nil && !time.Now().Before(h.Deadline()) {
			last = errNoAnswer
		}
		pace.Sleep(ctx, expiry.CallTimeout(h.Granted())/20)
	}
	return last
}
