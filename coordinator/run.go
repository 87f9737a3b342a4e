package coordinator

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardlease/shardlease/internal/guard"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/metrics"
	"github.com/shardlease/shardlease/refresher"
)

const (
	problemHandler = "handler stopped while it held the lease; restarting it"

	maxRestartDelay = 10 * time.Second
)

var errReturnedEarly = errors.New("it returned nil; return ErrFinished if the work is complete")

// A run is one acquisition of a lease, from taking it until its handler has returned.
type run struct {
	host   *host
	lease  *Lease
	cancel context.CancelCauseFunc
	// started is set once no earlier run of the key can be in the handler.
	started atomic.Bool
	// returned is closed once neither this run nor an earlier one can be.
	returned chan struct{}
	stopping sync.Once
}

// start costs one goroutine for as long as the lease is held. Nobody waits for
// that one beyond the handoff timeout: nothing can stop a handler that hangs.
func (r *run) start(previous *run) {
	ctx, cancel := context.WithCancelCause(r.lease.held.Context())
	r.cancel = cancel
	r.lease.yield = func(reason string) { r.ask(reason, refresher.Parting{}) }
	r.started.Store(previous == nil)
	r.host.unreleased.Add(1)
	context.AfterFunc(ctx, r.stop)
	go func() {
		defer r.stop()
		defer r.host.exited(r)
		if previous != nil {
			r.follow(previous)
		}
		r.work(ctx)
	}()
}

func (r *run) ask(reason string, parting refresher.Parting) {
	r.lease.ask(reason, parting)
	r.stop()
}

// stop is called when the lease is asked for or lost, or its handler has returned.
func (r *run) stop() {
	r.stopping.Do(func() {
		go func() {
			defer r.host.unreleased.Done()
			r.handOver()
		}()
	})
}

// handOver keeps the order that makes a handoff safe: the handler returns, its
// context ends, and only then is the progress stored and the lease released.
func (r *run) handOver() {
	l, cancel := r.lease, r.cancel
	told := time.Now()
	l.renewer.Hurry(l.held)
	if !l.listens.Load() {
		cancel(ErrHandedOver)
	}
	var overrun error
	if r.started.Load() {
		overrun = r.await()
	}
	if overrun != nil {
		cancel(fmt.Errorf("%w: %w", ErrLost, overrun))
		r.host.overran(r, overrun)
	}
	cancel(ErrHandedOver)
	r.release(told)
}

// follow waits until the key's previous handler has returned.
func (r *run) follow(previous *run) {
	const problem = "cannot start the handler"
	if pace.Until(context.Background(), previous.returned, time.Second); !pace.Closed(previous.returned) {
		r.lease.Report(problem, errors.New(reasonStuck))
		<-previous.returned
		r.lease.Report(problem, nil)
	}
	r.started.Store(true)
}

func (r *run) await() error {
	timer := time.NewTimer(r.host.timeout)
	defer timer.Stop()
	select {
	case <-r.returned:
		return nil
	case <-timer.C:
		return fmt.Errorf("the handler was still running %v after it was told to stop", r.host.timeout)
	}
}

func (r *run) release(told time.Time) {
	l, renewer := r.lease, r.host.renewer
	defer close(l.released)
	defer l.clearProblems()
	parting, reason := l.close()
	if parting.Finishes() {
		reason = "finished"
	} else if reason == "" {
		reason = "its handler exited"
	}
	// The renewer repeats a release that fails, and reports it.
	if renewer.Release(renewer.Context(), l.held, parting, reason) == nil && pace.Closed(l.asked) {
		cfg := renewer.Config()
		cfg.Metrics.Observe(metrics.HandoffTime, metrics.Labels{Group: cfg.Group}, time.Since(told))
	}
}

// work calls the handler until it has a good reason to have returned.
func (r *run) work(ctx context.Context) {
	l := r.lease
	backoff := pace.Backoff{Min: 100 * time.Millisecond, Max: maxRestartDelay}
	for ctx.Err() == nil && l.Err() == nil && !pace.Closed(l.asked) {
		// A handler that is restarted counts as well again once it has lasted a while.
		began := time.Now()
		recovered := time.AfterFunc(maxRestartDelay, func() { l.Report(problemHandler, nil) })
		err := guard.Call(func() error { return r.host.handler(ctx, l) })
		recovered.Stop()
		if errors.Is(err, ErrFinished) {
			_ = l.Stage(finish) // refused only if the lease is gone
		}
		if l.Progress().Finished() || ctx.Err() != nil || l.Err() != nil {
			return
		}
		if pace.Closed(l.asked) {
			l.Report("handler failed while handing over", err)
			return
		}
		if err == nil {
			err = errReturnedEarly
		}
		l.Report(problemHandler, err)
		if time.Since(began) > maxRestartDelay {
			backoff.Reset()
		}
		pace.Until(ctx, l.asked, backoff.Next())
	}
}

// finish keeps only the application's fields.
func finish(p *Progress) {
	*p = Progress{Checkpoint: refresher.Checkpoint{Position: refresher.ShardEnd}, Fields: p.Fields}
}
