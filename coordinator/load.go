package coordinator

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/shardlease/shardlease/internal/batch"
	"github.com/shardlease/shardlease/internal/pace"
)

const (
	// Each sample, taken once a lease duration, counts for this much of the average.
	sampleWeight = 0.2
	// The stored load stays until the average differs from it by this much of
	// it, so noise neither costs writes nor reaches the plan.
	loadDeadband = 0.2
)

// A loadMeter turns reported work into a steady rate. The rate is stored in the
// lease, so a new holder goes on from where the last one was.
type loadMeter struct {
	added atomic.Int64

	// These belong to storeLoads.
	since   time.Time
	average float64
	stored  int64
}

// sample returns the average, and whether it is worth storing.
func (m *loadMeter) sample(period time.Duration, floor int64) (int64, bool) {
	elapsed := time.Since(m.since)
	if elapsed < period/2 {
		return 0, false
	}
	rate := float64(m.added.Swap(0)) / elapsed.Seconds()
	m.since = time.Now()
	m.average += sampleWeight * (rate - m.average)
	change := math.Abs(m.average - float64(m.stored))
	return int64(m.average), change > loadDeadband*float64(m.stored) && change >= max(float64(floor)/100, 1)
}

func (h *host) storeLoads(ctx context.Context) {
	cfg := h.renewer.Config()
	for pace.Sleep(ctx, cfg.LeaseDuration) {
		h.mu.Lock()
		runs := slices.Collect(maps.Values(h.runs))
		h.mu.Unlock()
		// A load that could not be stored still differs next time.
		_ = batch.Each(runs, func(r *run) (err error) {
			meter := &r.lease.load
			if load, changed := meter.sample(cfg.LeaseDuration, cfg.Capacity.LoadFloor); changed {
				if err = h.renewer.SetLoad(ctx, r.lease.held, load); err == nil {
					meter.stored = load
				}
			}
			return err
		})
	}
}
