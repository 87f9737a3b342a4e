package tenancy

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/shardlease/shardlease/internal/expiry"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/internal/term"
	"github.com/shardlease/shardlease/refresher"
)

// ErrGivenUp is wrapped by the end of a lease that its holder chose.
var ErrGivenUp = errors.New("its holder gave it up")

// Take takes a row for d, with whatever else edit changes in the same write. The
// row must be available, or have been handed over by its holder. If it has changed,
// the error is a [refresher.Moved] one.
func (r *Rows) Take(ctx context.Context, row Row, d time.Duration, edit func(*refresher.Lease)) (*Hold, error) {
	handle, token := r.rows.Handle(row.Lease), rand.Text()[:16]
	err := handle.Amend(ctx, expiry.CallTimeout(d), func(l *refresher.Lease) bool {
		l.Owner = token
		r.stamp(l, d)
		edit(l)
		return true
	})
	if refresher.Moved(err) {
		return nil, err
	}
	sent := handle.Sent()
	deadline := expiry.Deadline(sent, d)
	if err == nil && !time.Now().Before(deadline) {
		err = fmt.Errorf("%w: %q had expired by the time it was granted", refresher.ErrUnavailable, row.Key)
	}
	if err != nil {
		undo(ctx, handle, row, token, expiry.CallTimeout(d))
		return nil, err
	}
	return &Hold{
		rows: r, key: row.Key, handle: handle, turn: make(chan struct{}, 1), rescheduled: pace.NewBell(),
		term:    term.New(context.Background(), deadline, fmt.Errorf("%w: %q has expired", r.lost, row.Key)),
		granted: d, due: sent.Add(expiry.RenewEvery(d)),
	}, nil
}

// undo settles a take of unknown outcome, and leaves the row as it was. If that
// fails too, the lease that nobody knows of expires like any other.
func undo(ctx context.Context, handle *refresher.Handle, row Row, token string, timeout time.Duration) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
	defer cancel()
	before := row.Clone()
	if row.Available() {
		// This write restarts every watcher's clock, and the lease is known to be over.
		before.Timed.Duration = refresher.MinDuration
	}
	_ = handle.Amend(ctx, timeout, func(l *refresher.Lease) bool {
		landed := l.Owner == token
		l.Owner, l.Fields, l.Timed = before.Owner, before.Fields, before.Timed
		return landed
	})
}

func (r *Rows) stamp(l *refresher.Lease, d time.Duration) {
	l.Timed.Duration, l.Timed.RenewedAt = d, r.StoreTime()
}

// Edit changes a row without taking it. A live holder's next write then fails.
func (r *Rows) Edit(ctx context.Context, row Row, edit func(*refresher.Lease)) error {
	return r.rows.Handle(row.Lease).Amend(ctx, expiry.CallTimeout(row.Timed.Duration), func(l *refresher.Lease) bool {
		edit(l)
		return true
	})
}
