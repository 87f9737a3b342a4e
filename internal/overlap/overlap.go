// Package overlap sends a request again while it is still unanswered.
//
// A caller cannot tell a reply that is late from one that will never come. If it gave
// up early it would never hear a slow service, and if it waited, one dead connection
// would use up the time in which a lease can be renewed. So it does both.
package overlap

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// However long a call may take, it is first repeated within this time.
const maxFirstWait = time.Second

// A try is one sending of the request.
type try struct {
	repeat    bool
	answering atomic.Bool // its reply has begun to arrive, and has not ended
}

type tryKey struct{}

// Do calls send, and again at growing intervals until timeout has passed: usually after a
// sixth, a half and five sixths of it. It returns the outcome of the first call, unless a
// repeat succeeds before that. A repeat's failure says little, as it may have collided with the first.
//
// send must be safe to repeat, and must set its own deadline. Do cancels and waits for the calls that are left.
func Do[T any](ctx context.Context, timeout time.Duration, send func(context.Context) (T, error)) (T, error) {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	type outcome struct {
		value T
		err   error
	}
	decided := make(chan outcome, 1)
	var tries []*try
	start := func() {
		t := &try{repeat: len(tries) > 0}
		tries = append(tries, t)
		running.Go(func() {
			defer t.answering.Store(false)
			value, err := send(context.WithValue(ctx, tryKey{}, t))
			if err != nil && t.repeat {
				return
			}
			select {
			case decided <- outcome{value, err}:
			default: // another was first
			}
		})
	}

	deadline, wait := time.Now().Add(timeout), min(timeout/6, maxFirstWait)
	timer := time.NewTimer(wait)
	defer timer.Stop()
	start()
	for {
		select {
		case o := <-decided:
			return o.value, o.err
		case <-timer.C:
		}
		if ctx.Err() != nil || !time.Now().Before(deadline) {
			continue // the first call is about to end
		}
		if !slices.ContainsFunc(tries, func(t *try) bool { return t.answering.Load() }) {
			start()
		}
		wait = min(2*wait, timeout/3)
		timer.Reset(wait)
	}
}

// IsRepeat reports whether ctx is that of a call which [Do] made because an earlier one was unanswered.
func IsRepeat(ctx context.Context) bool {
	t, ok := ctx.Value(tryKey{}).(*try)
	return ok && t.repeat
}

// Answering tells [Do] that the reply to a call has begun to arrive. A repeat would only compete with it for the link.
func Answering(ctx context.Context) {
	if t, ok := ctx.Value(tryKey{}).(*try); ok {
		t.answering.Store(true)
	}
}
