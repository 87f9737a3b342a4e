// Package expiry holds the rules of time that every kind of lease follows. They
// compare no wall clocks: each side counts on its own monotonic one.
package expiry

import (
	"fmt"
	"time"

	"github.com/shardlease/shardlease/refresher"
)

// DefaultDuration is KCL's, so that both tolerate the same pause.
const DefaultDuration = 10 * time.Second

// CheckDuration returns a [refresher.ErrInvalid] unless a lease may last for d.
func CheckDuration(d time.Duration) error {
	if d < refresher.MinDuration || d > refresher.MaxDuration {
		return fmt.Errorf("%w lease duration %v: it must be from %v, to leave time to renew, to %v",
			refresher.ErrInvalid, d, refresher.MinDuration, refresher.MaxDuration)
	}
	return nil
}

// Deadline is when a holder stops trusting a write that it sent. It is a tenth
// early, which covers clocks that run at different rates and a timer that fires late.
func Deadline(sent time.Time, d time.Duration) time.Time { return sent.Add(d - d/10) }

// Covering returns a duration whose [Deadline] is at least span after the sending.
func Covering(span time.Duration) time.Duration { return span + (span+8)/9 }

// Lapse is when an observer may take a lease whose counter has not moved since
// it was first seen, which was after it was sent.
func Lapse(seen time.Time, d time.Duration) time.Time { return seen.Add(d) }

// RenewEvery lets a renewal fail for most of the duration.
func RenewEvery(d time.Duration) time.Duration { return d / 3 }

// MaxCallTimeout is the [CallTimeout] of long leases.
const MaxCallTimeout = 30 * time.Second

// CallTimeout is how long one read or write of a row may take. Renewals follow one another,
// so two must fit before the [Deadline], and a reply that is any later is of no use.
// A request that hangs is sent again long before this.
func CallTimeout(d time.Duration) time.Duration { return min(d/2, MaxCallTimeout) }
