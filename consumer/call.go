package consumer

import (
	"context"
	"errors"
	"time"

	"github.com/shardlease/shardlease/metrics"
	"github.com/shardlease/shardlease/refresher"
)

// work makes calls for as long as the scheduler has another ready.
func (r *run) work(j *job) {
	w := r.newWatchdog()
	for j != nil {
		result := r.attempt(w, j)
		j = r.step(func(now time.Time) { r.scheduler.finish(j, result, now) }, true)
	}
}

func (r *run) attempt(w *watchdog, j *job) result {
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
		return result{err: r.deadLetter(w, c.records[0], c.giveUpFor)}
	}

	began, excuses := time.Now(), r.excuses.Load()
	err := w.call(func(ctx context.Context) error {
		return r.handler.Handle(ctx, Batch{Shard: r.shard, Records: c.records, Lag: c.lag})
	})
	return result{
		err: err, took: time.Since(began), stalled: errors.Is(err, ErrStalled),
		blameless: r.excuses.Load() != excuses || errors.Is(err, refresher.ErrThrottled),
	}
}

func (r *run) deadLetter(w *watchdog, record Record, cause error) error {
	err := w.call(func(ctx context.Context) error { return r.cfg.DeadLetter(ctx, r.shard, record, cause) })
	if err == nil {
		r.cfg.Metrics.Add(metrics.RecordsDeadLettered, r.labels, 1)
	}
	return err
}
