package refresher

import (
	"context"
	"time"
)

// A Transaction is a [Store.Swap] that commits other writes with it, or none of them.
type Transaction func(ctx context.Context, space Space, old, next Lease) error

// Commit sends, once, a transaction that replaces the application's part of the
// lease. After an error other than [ErrInvalid] the outcome is unknown, whatever
// the error says: [Handle.Renew] settles it, and [Handle.Landed] then says which it was.
func (h *Handle) Commit(ctx context.Context, progress Progress, tx Transaction) error {
	if err := progress.Check(); err != nil {
		return err
	}
	return h.inTurn(ctx, func(place time.Time) error {
		return h.whenDue(ctx, routine, place, func() error { return h.commit(ctx, progress, tx) })
	})
}

// commit needs h.sending.
func (h *Handle) commit(ctx context.Context, progress Progress, tx Transaction) error {
	next := h.current.lease.Clone()
	if h.released(next) {
		return &ConflictError{next}
	}
	next.advance(progress)
	next.Counter++
	next.WriteID = newWriteID()
	mine := version{lease: next, sent: time.Now(), transaction: true}
	ctx, cancel := context.WithTimeout(ctx, h.refresher.timeout)
	defer cancel()
	err := tx(ctx, h.refresher.space, h.current.lease, next)
	if err == nil {
		h.adopt(mine)
	} else {
		h.unanswered = append(h.unanswered, mine)
	}
	return err
}

// Landed reports whether the transaction that carried this write id is known to have landed.
func (h *Handle) Landed(writeID string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return writeID != "" && h.committed == writeID
}
