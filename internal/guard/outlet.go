package guard

import (
	"sync/atomic"
	"time"
)

const (
	patience = time.Second
	// Each call under way keeps a goroutine.
	maxUnderWay = 1000
)

// An Outlet calls something that is not meant to block but can, such as a logger whose
// pipe is full. A worker that waited for it could hold leases that it never works on.
// The zero value is ready to use.
type Outlet struct {
	underWay atomic.Int64
	// blocked is set when a call has taken too long, until the next one returns.
	blocked atomic.Bool
}

// Send calls f and waits for it, but for a second at most, and not at all while the outlet
// is blocked. It reports false, and does not call f, if too many calls have piled up.
func (o *Outlet) Send(f func()) bool {
	blocked := o.blocked.Load() && o.underWay.Load() > 0
	if blocked && o.underWay.Load() >= maxUnderWay {
		return false
	}
	done := make(chan struct{})
	o.underWay.Add(1)
	go func() {
		defer close(done)
		defer o.underWay.Add(-1)
		defer o.blocked.Store(false)
		f()
	}()
	if blocked {
		return true
	}
	timer := time.NewTimer(patience)
	defer timer.Stop()
	select {
	case <-done:
	case <-timer.C:
		o.blocked.Store(true)
	}
	return true
}
