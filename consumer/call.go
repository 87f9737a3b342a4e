package consumer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/shardlease/shardlease/internal/guard"
	"github.com/shardlease/shardlease/metrics"
	"github.com/shardlease/shardlease/refresher"
)

const (
	problemStalled = "handler stalled"
	// A stalled handler has this long to notice that its context has ended.
	stallGrace = 10 * time.Second
)

// work makes calls for as long as the scheduler has another ready.
func (r *run) work(j *job) {
	for j != nil {
		result := r.attempt(j)
		j = r.step(func(now time.Time) { r.scheduler.finish(j, result, now) }, true)
	}
}

func (r *run) attempt(j *job) result {
	// A commit that is in doubt may have covered some of the records.
	if r.lease.InDoubt() && !r.retry(r.wanted, "cannot settle a commit", func() error { return r.settle(r.wanted) }) {
		return result{skipped: true}
	}
	if j.again {
		r.unheard.Store(false) // this call leaves out whatever did commit
	}
	r.mu.Lock()
	c := r.scheduler.begin(j)
	r.account()
	r.mu.Unlock()
	switch {
	case len(c.records) == 0:
		return result{skipped: true}
	case c.giveUpFor != nil:
		return result{err: r.deadLetter(c.records[0], c.giveUpFor)}
	}

	began, excuses := time.Now(), r.excuses.Load()
	err := r.call(func(ctx context.Context) error {
		return r.handler.Handle(ctx, Batch{Shard: r.shard, Records: c.records, Lag: c.lag})
	})
	return result{
		err: err, took: time.Since(began), stalled: errors.Is(err, ErrStalled),
		blameless: r.excuses.Load() != excuses || errors.Is(err, refresher.ErrThrottled),
	}
}

func (r *run) deadLetter(record Record, cause error) error {
	err := r.call(func(ctx context.Context) error { return r.cfg.DeadLetter(ctx, r.shard, record, cause) })
	if err == nil {
		r.cfg.Metrics.Add(metrics.RecordsDeadLettered, r.labels, 1)
	}
	return err
}

// call runs the user's code with a context that ends when it returns.
func (r *run) call(code func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(r.held)
	defer cancel(nil)
	return r.watch(ctx, cancel, code)
}

// watch runs the user's code under the stall limit, and turns a panic into an error.
func (r *run) watch(ctx context.Context, cancel context.CancelCauseFunc, code func(context.Context) error) error {
	returned := make(chan struct{})
	var watchdog sync.WaitGroup
	watchdog.Add(1)
	timer := time.AfterFunc(r.cfg.StallLimit, func() {
		defer watchdog.Done()
		r.interrupt(cancel, returned)
	})
	err := guard.Call(func() error { return code(ctx) })
	close(returned)
	if timer.Stop() {
		return err
	}
	watchdog.Wait()
	if cause := context.Cause(ctx); err != nil && errors.Is(cause, ErrStalled) {
		return errors.Join(cause, err)
	}
	return err
}

// interrupt cancels a call that has stalled, and gives the shard up if it still does not return.
func (r *run) interrupt(cancel context.CancelCauseFunc, returned <-chan struct{}) {
	cause := fmt.Errorf("%w: it has not returned in %v", ErrStalled, r.cfg.StallLimit)
	r.lease.Report(problemStalled, cause)
	cancel(cause)
	select {
	case <-returned:
		r.lease.Report(problemStalled, nil)
	case <-time.After(stallGrace):
		r.lease.Report(problemStalled, cause) // another call that stalled may have cleared it
		r.lease.Yield("its handler has stalled")
	}
}
