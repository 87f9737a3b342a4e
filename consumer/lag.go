package consumer

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/metrics"
)

const (
	reportEvery = time.Second
	// A shard that has been quiet for longer is stuck, and falling behind.
	// Fan-out sends an idle shard's news only every five seconds.
	quietIsNormal = 6 * time.Second
)

// lag is that of the oldest page that has records to be handled, or else of the latest.
func (r *run) lag() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	lag, due := r.latestLag, r.nextPageDue
	if pages := r.scheduler.memory.pages; len(pages) > 0 {
		lag, due = pages[0].lag, pages[0].at.Add(r.cfg.BatchWait)
	}
	if quiet := time.Since(due); quiet > quietIsNormal {
		return lag + quiet
	}
	return lag
}

// track counts a shard among the worker's until untrack is called.
func (c *Consumer) track(r *run) (untrack func()) {
	c.budget.addShards(1)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.runs[r] = true
	return func() {
		c.budget.addShards(-1)
		c.mu.Lock()
		delete(c.runs, r)
		c.mu.Unlock()
		c.cfg.Metrics.Forget(r.labels)
	}
}

func (c *Consumer) tracks(r *run) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.runs[r]
}

func (c *Consumer) reportLag(ctx context.Context) {
	for running := true; running; {
		running = pace.Sleep(ctx, reportEvery)
		c.mu.Lock()
		runs := slices.Collect(maps.Keys(c.runs))
		c.mu.Unlock()

		var worst time.Duration
		for _, r := range runs {
			lag := r.lag()
			worst = max(worst, lag)
			r.lease.SetLag(lag)
			c.cfg.Metrics.Set(metrics.ShardLag, r.labels, lag.Seconds())
			// A shard that has left meanwhile would keep that figure for ever.
			if !c.tracks(r) {
				c.cfg.Metrics.Forget(r.labels)
			}
		}
		c.cfg.Metrics.Set(metrics.WorkerLag, metrics.Labels{Group: c.cfg.Group}, worst.Seconds())
		c.cfg.Metrics.Set(metrics.BufferedBytes, metrics.Labels{Group: c.cfg.Group}, float64(c.budget.inUse()))
	}
}
