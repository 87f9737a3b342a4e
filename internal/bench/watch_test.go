//go:build bench

package bench

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/directory"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/internal/testkit/fleet"
)

// The workers publish attributes and lags, as consumers do.
func TestBenchWatching(t *testing.T) {
	for _, s := range []setup{{shards: 4, workers: 2}, {shards: 100, workers: 10}, {shards: 1000, workers: 20}} {
		fleet.Run(t, 0, func(f *fleet.Fleet) {
			var meter Meter
			var behind atomic.Bool
			f.Quiet, f.Options.Attributes = true, map[string]string{"address": "10.120.33.107:8080", "zone": "eu-west-1a"}
			f.Served = func(_ *fleet.Worker, c faulty.Call, err error) { meter.Record(c, err) }
			f.Handler = func(ctx context.Context, lease *coordinator.Lease) error {
				for n := 0; pace.Sleep(ctx, 5*time.Second); n++ {
					if lease.SetLag(0); behind.Load() {
						lease.SetLag(time.Duration(20+n%60) * time.Second)
					}
				}
				return nil
			}
			specs := make([]coordinator.Spec, s.shards)
			for i := range specs {
				specs[i] = coordinator.Spec{Key: fmt.Sprintf("orders/shardId-%012d", i), Start: checkpoint(0)}
			}
			f.SetSpecs(specs...)
			for i := range s.workers {
				f.Start(fmt.Sprintf("orders-consumer-7d9f8b6c5d-%05d", i))
			}
			time.Sleep(2 * time.Minute)

			const period = 5 * time.Minute
			cost := func(wait func(context.Context)) float64 {
				ctx, cancel := context.WithTimeout(f.T.Context(), period)
				defer cancel()
				meter.Take()
				wait(ctx)
				return meter.Take().Units() / period.Seconds()
			}
			idle := func(ctx context.Context) { <-ctx.Done() }
			outside := &faulty.Store{Inner: f.Store}
			outside.Set(func(_ context.Context, c faulty.Call) error { return f.Apply(nil, c) })
			group, err := directory.New(outside, "")
			check.OK(f.T, err)

			alone := cost(idle)
			watched := cost(func(ctx context.Context) {
				for _, err := range group.Watch(ctx) {
					check.OK(f.T, err)
				}
			})
			shown := cost(func(ctx context.Context) {
				for _, err := range coordinator.WatchStatus(ctx, outside, "") {
					check.OK(f.T, err)
				}
			})
			behind.Store(true)
			fmt.Printf("%v: %.2f units a second; a directory watch adds %.2f, status --watch %.2f, and every shard being behind %.2f\n",
				s, alone, watched-alone, shown-alone, cost(idle)-alone)
			for _, w := range f.Workers() {
				w.Crash() // quicker than a drain
			}
		})
	}
}
