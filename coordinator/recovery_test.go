package coordinator_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shardlease/shardlease/admin"
	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/internal/testkit/fleet"
	"github.com/shardlease/shardlease/refresher"
	"github.com/shardlease/shardlease/renewer"
)

func staging(ctx context.Context, lease *coordinator.Lease) error {
	err := lease.Stage(position("150"))
	<-ctx.Done()
	return err
}

func TestDrainOutlastsAShortThrottleAndAdmitsToALongOne(t *testing.T) {
	for length, want := range map[time.Duration]string{500 * time.Millisecond: "150", 5 * time.Second: "150", 2 * d: ""} {
		fleet.Run(t, 1, func(f *fleet.Fleet) {
			f.Handler = staging
			w := settled(f, "a")[0]
			w.Store.Set(faulty.FailIf(refresher.ErrThrottled, faulty.Call.Writes))
			w.Drain()
			time.Sleep(length)
			w.Store.Set(nil)
			check.Equal(f.T, "Run returned nil", w.Wait() == nil, want != "")
			check.Equal(f.T, "checkpoint", f.Stored(k0).Checkpoint.Position, want)
		})
	}
}

func TestDrainThatLosesItsLeasesIsAnError(t *testing.T) {
	fleet.Run(t, 1, func(f *fleet.Fleet) {
		f.Handler = func(context.Context, *coordinator.Lease) error {
			time.Sleep(4 * d)
			return nil
		}
		w := settled(f, "a")[0]
		w.Drain()
		w.Store.Set(hang)
		time.Sleep(d)
		w.Store.Set(nil)
		check.Is(f.T, w.Wait(), coordinator.ErrLost)
	})
}

func TestDeadWorkerIsEndedThoughTheStoreIsSlow(t *testing.T) {
	fleet.Run(t, 4, func(f *fleet.Fleet) {
		f.Latency = func() time.Duration { return d / 11 }
		f.Start("a")
		b := f.Start("b")
		f.AwaitCounts(6*d, 2, 2)
		b.Crash()
		f.AwaitCounts(3*d, 4)
	})
}

func TestWorkerThatCannotReadTheRosterStandsAside(t *testing.T) {
	for blind := range 2 { // the leader, then another
		fleet.Run(t, 12, func(f *fleet.Fleet) {
			workers := settled(f, "a", "b", "c")
			workers[blind].Store.Set(faulty.FailIf(faulty.ErrInjected, func(c faulty.Call) bool { return c.Op == faulty.List }))
			workers[2].Crash()
			f.AwaitCounts(d+poll+slack, 4, 8)
			workers[blind].Store.Set(nil)
			f.AwaitCounts(3*poll, 6, 6)
		})
	}
}

func TestDrainedWorkerStopsReportingThatItCouldNotTake(t *testing.T) {
	fleet.Run(t, 4, func(f *fleet.Fleet) {
		settled(f, "a")
		b := f.Start("b", func(w *fleet.Worker, _ *coordinator.Config) {
			w.Store.Set(faulty.FailIf(faulty.ErrInjected, func(c faulty.Call) bool { return c.Space.Kind == refresher.Leases }))
		})
		f.Await("standing aside", d, func() bool { return b.Reports("", "standing aside") })
		b.Store.Set(nil)
		check.OK(f.T, admin.Group{Store: f.Store}.Drain(f.T.Context(), "b"))
		time.Sleep(2 * d)
		healthy(f, b)
	})
}

func TestWorkerWithoutAPrefixLeavesAConsumersShardsAlone(t *testing.T) {
	fleet.Run(t, 0, func(f *fleet.Fleet) {
		start := func(prefix string, keys ...string) *fleet.Worker {
			return f.Start("a", func(_ *fleet.Worker, cfg *coordinator.Config) {
				cfg.KeyPrefixes, cfg.Discover, cfg.Keys = []string{prefix}, nil, keys
			})
		}
		shards := start("orders/", "orders/0", "orders/1")
		f.AwaitCounts(poll, 2)
		shards.Drain()
		jobs := start("", "job", "orders/1")
		time.Sleep(3 * d)
		awaitRunning(f, 0, "job")
		check.Equal(f.T, "the clash is named", jobs.Reports("orders/1", "use another group"), true)
		check.Equal(f.T, "writes to a shard: a take and a release", f.Stored("orders/0").Counter, 2)
	})
}

func TestWorkersWithDifferentKeysSaySo(t *testing.T) {
	fleet.Run(t, 0, func(f *fleet.Fleet) {
		keys := func(keys ...string) func(*fleet.Worker, *coordinator.Config) {
			return func(_ *fleet.Worker, cfg *coordinator.Config) { cfg.Discover, cfg.Keys = nil, keys }
		}
		f.Start("a", keys("x", "y"))
		time.Sleep(poll)
		b := f.Start("b", keys("other"))
		time.Sleep(d)
		check.Equal(f.T, "named", b.Reports("y", "disagree about the keys"), true)
	})
}

func TestPanicInDiscoverIsAProblemNotACrash(t *testing.T) {
	fleet.Run(t, 0, func(f *fleet.Fleet) {
		w := f.Start("a", func(_ *fleet.Worker, cfg *coordinator.Config) {
			cfg.Discover = func(context.Context, string) ([]coordinator.Spec, error) { panic("boom") }
		})
		time.Sleep(poll)
		check.Equal(f.T, "named", w.Reports("", "panic: boom"), true)
	})
}

func TestLeaseBehindAnOldHandlerIsNamedAndHoldsUpNoOther(t *testing.T) {
	fleet.Run(t, 1, func(f *fleet.Fleet) {
		unstick := make(chan struct{})
		defer close(unstick)
		f.Handler = func(ctx context.Context, lease *coordinator.Lease) error {
			if lease.Key() == k0 {
				<-unstick
			}
			<-ctx.Done()
			return nil
		}
		w := settled(f, "a")[0]
		w.Store.Set(faulty.FailIf(faulty.ErrInjected, all))
		time.Sleep(d)
		w.Store.Set(nil)
		time.Sleep(3 * poll)
		check.Equal(f.T, "named", w.Reports(k0, "previous handler"), true)

		time.Sleep(9 * d)
		f.SetSpecs(append(f.Specs(), coordinator.Spec{Key: "new"})...)
		w.Refresh()
		awaitRunning(f, poll, "new")
	})
}

func TestProblemsClearOnceTheyNoLongerConcernTheWorker(t *testing.T) {
	fleet.Run(t, 2, func(f *fleet.Fleet) {
		f.Options.Renewal = renewer.PerLease
		b := settled(f, "b")[0]
		b.Store.Set(faulty.FailIf(faulty.ErrInjected, func(c faulty.Call) bool {
			renewal := c.Op == faulty.Swap && c.Key == fleet.Key(1) && c.Next.Owner != ""
			return renewal || c.Op == faulty.List && c.Space.Kind == refresher.Leases
		}))
		b.Refresh()
		f.Await("both problems", d/2, func() bool { return b.Reports("", "cannot list") && b.Reports(fleet.Key(1), "cannot renew") })
		f.Start("a") // takes over the lead, and the lease
		time.Sleep(10 * d)
		healthy(f, b)
	})
}

func TestDrainOfManyLeasesDoesNotFloodTheStore(t *testing.T) {
	fleet.Run(t, 1000, func(f *fleet.Fleet) {
		w := settled(f, "a")[0]
		var underWay atomic.Int32
		w.Store.Set(func(_ context.Context, c faulty.Call) error {
			defer underWay.Add(-1)
			if n := underWay.Add(1); n > 100 {
				f.T.Errorf("%d calls at once", n)
			}
			return c.Send()
		})
		w.Drain()
		check.OK(f.T, w.Wait())
	})
}
