package refresher

import (
	"context"
	"time"
)

// Timed is what a lease with a duration of its own adds to its row. Such a row
// is never deleted, and its owner is a random token for one acquisition.
type Timed struct {
	// Holder names whoever has the lease, or had it last.
	Holder string
	// Duration is how long the row's counter may stand still before the lease can be taken.
	Duration time.Duration
	// Fence rises by one with each grant.
	Fence int64
	// RenewedAt estimates the store's time at the last grant or renewal.
	RenewedAt time.Time
	// Watermark is the last timestamp that a machine id may have been used for.
	Watermark time.Time
	// Stable keeps a machine id for its holder, whether released or expired.
	Stable bool
}

// Timed reports whether spaces of this kind are those of timed leases or machine ids.
func (k Kind) Timed() bool { return k == Resources || k == Sightings || k == Machines }

// The counter of a row that does not exist yet.
const unwritten = -1

// Unwritten stands for a missing row: the first write of its [Handle] creates
// it. That may take several requests, so use it only for keys that are never deleted.
func Unwritten(key string) Lease { return Lease{Key: key, Counter: unwritten} }

// Amend writes whatever change makes of the row, and gives up on each request
// after timeout. change is called before each attempt. If it returns false, the
// row is written only to settle earlier writes.
func (h *Handle) Amend(ctx context.Context, timeout time.Duration, change func(*Lease) bool) error {
	return h.writeInTurn(ctx, &call{renewal, timeout, func(l *Lease) error {
		if !change(l) {
			return errNothingToChange
		}
		return l.Check()
	}})
}
