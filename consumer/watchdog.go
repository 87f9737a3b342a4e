package consumer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/internal/guard"
)

const (
	problemStalled = "handler stalled"
	// A stalled handler has this long to notice that its context has ended.
	stallGrace = 10 * time.Second
)

// A watchdog runs the user's code under the stall limit, for one goroutine.
type watchdog struct {
	lease *coordinator.Lease
	held  context.Context
	limit time.Duration

	timer  *time.Timer
	cancel context.CancelCauseFunc // of the current call
	// returned is how a call that has stalled tells the timer's goroutine that it is over.
	returned chan struct{}
}

func (r *run) newWatchdog() *watchdog {
	return &watchdog{lease: r.lease, held: r.held, limit: r.cfg.StallLimit, returned: make(chan struct{})}
}

// call gives the code a context that ends when it returns, and turns a panic into an error.
func (w *watchdog) call(code func(context.Context) error) error {
	err := w.open(code)
	w.cancel(nil)
	return err
}

// open is call, but if the code succeeds its context lasts for as long as the lease.
func (w *watchdog) open(code func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(w.held)
	w.cancel = cancel
	if w.timer == nil {
		w.timer = time.AfterFunc(w.limit, w.interrupt)
	} else {
		w.timer.Reset(w.limit)
	}
	err := guard.Call(func() error { return code(ctx) })
	if stalled := !w.timer.Stop(); stalled {
		w.returned <- struct{}{}
		w.lease.Report(problemStalled, nil)
	}
	if err == nil {
		return nil
	}
	if cause := context.Cause(ctx); errors.Is(cause, ErrStalled) {
		err = errors.Join(cause, err)
	}
	cancel(err)
	return err
}

// interrupt cancels a call that has stalled, and gives the shard up if it still does not return.
func (w *watchdog) interrupt() {
	cause := fmt.Errorf("%w: it has not returned in %v", ErrStalled, w.limit)
	w.lease.Report(problemStalled, cause)
	w.cancel(cause)
	select {
	case <-w.returned:
	case <-time.After(stallGrace):
		w.lease.Report(problemStalled, cause) // another call that stalled may have cleared it
		w.lease.Yield("its handler has stalled")
		<-w.returned
	}
}
