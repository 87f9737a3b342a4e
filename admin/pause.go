package admin

import (
	"context"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/shardlease/shardlease/internal/batch"
	"github.com/shardlease/shardlease/internal/expiry"
	"github.com/shardlease/shardlease/internal/observe"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/refresher"
)

// This covers a slow poll of the roster, and then the default handoff timeout.
const pausePatience = time.Minute

// awaitPause returns once no handler may be running. A worker that joins later
// reads the group's row before it takes anything.
func (o operator) awaitPause(ctx context.Context, claim string, resumed bool) error {
	var watch observe.Watch
	began := time.Now()
	var quietAt time.Time
	accountedFor := map[string]bool{} // the workers that quietAt allows for
	for round := 0; ; round++ {
		roster, err := o.poll(ctx, &watch)
		if err != nil && (time.Since(began) > pausePatience || refresher.Permanent(err)) {
			return err
		}
		if row, _ := roster.Find(refresher.GroupKey); err == nil && row.Owner != claim {
			return errTakenOver // and the workers may be back at work
		}
		if err == nil && resumed {
			quietAt = later(quietAt, fencedUntil(roster, accountedFor))
		}
		workers := slices.DeleteFunc(roster.Leases, func(row refresher.Lease) bool { return !live(row) })
		if err == nil && len(workers) == 0 {
			pace.Sleep(ctx, time.Until(quietAt))
			return ctx.Err()
		}
		if round%25 == 0 {
			o.log.Info("waiting for the workers to release their leases", zap.Int("workers", len(workers)), zap.Error(err))
		}
		workers = slices.DeleteFunc(workers, func(row refresher.Lease) bool {
			dead := watch.Pulse(row.Key) == observe.Dead
			accountedFor[row.Key] = dead
			if !dead && time.Since(began) > pausePatience {
				// It stops at its next renewal, or at its deadline.
				quietAt = later(quietAt, expiry.Lapse(time.Now(), row.Worker.Duration))
				return false
			}
			return !dead
		})
		if err := batch.Each(workers, func(row refresher.Lease) error { return o.fence(ctx, row) }); err != nil && time.Since(began) > 2*pausePatience {
			return err
		}
		if !pace.Sleep(ctx, pollEvery) {
			return ctx.Err()
		}
	}
}

// fencedUntil allows for the workers that whoever began a reset may have fenced just now.
// That operator can go on fencing for a moment after being replaced, so every listing is looked at.
func fencedUntil(roster refresher.Listing, accountedFor map[string]bool) (quietAt time.Time) {
	for _, row := range roster.Leases {
		if row.Worker != nil && row.Owner == "" && row.Worker.Held > 0 && !accountedFor[row.Key] {
			accountedFor[row.Key] = true
			quietAt = later(quietAt, expiry.Lapse(time.Now(), row.Worker.Duration))
		}
	}
	return quietAt
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func (o operator) fence(ctx context.Context, worker refresher.Lease) error {
	err := o.group.Rows(refresher.Roster).Handle(worker).Evict(ctx)
	if err == nil {
		o.log.Warn("fenced a worker that did not release its leases", zap.String("worker", worker.Key))
	}
	return err
}
