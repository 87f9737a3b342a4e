package coordinator_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/internal/testkit/fleet"
	"github.com/shardlease/shardlease/metrics"
	"github.com/shardlease/shardlease/refresher"
)

func TestLeasesBeyondTheFleetsCapacityStayFreeAndAreNamed(t *testing.T) {
	fleet.Run(t, 10, func(f *fleet.Fleet) {
		f.Options.MaxLeases = 4
		a := f.Start("a")
		f.Start("b")
		time.Sleep(2 * d)
		check.Equal(f.T, "counts", f.Counts(), []int{4, 4})
		check.Equal(f.T, "problems", len(a.Health()), 2)
		check.Equal(f.T, "named", a.Reports(fleet.Key(9), "add workers"), true)
		check.Equal(f.T, "unowned", a.Metrics.Value(metrics.LeasesUnowned, metrics.Labels{Group: "default"}), 2)
		movesAre(f, time.Now(), 0)

		c := f.Start("c")
		f.AwaitCounts(poll+slack, 3, 3, 4)
		time.Sleep(d)
		healthy(f, a)
		c.Drain()
		f.Await("stopped", 2*poll+slack, c.Stopped)
		f.AwaitCounts(0, 4, 4)
	})
}

func TestSharesFollowWeights(t *testing.T) {
	fleet.Run(t, 60, func(f *fleet.Fleet) {
		settled(f, "a", "b")
		start := time.Now()
		f.Options.Weight = 4
		f.Start("big")
		f.AwaitCounts(poll+slack, 10, 10, 40)
		movesAre(f, start, 40)
		f.Options.MaxLeases = 6
		f.Start("big but capped")
		f.AwaitCounts(poll+slack, 6, 9, 9, 36)
	})
}

func TestBusyLeasesAreSplitAndNoiseMovesNothing(t *testing.T) {
	for seed := range uint64(5) {
		fleet.Run(t, 10, func(f *fleet.Fleet) {
			var quiet atomic.Bool
			busy := func(key string) bool { return key < fleet.Key(5) }
			f.Options.BalanceByLoad = true
			f.Handler = func(ctx context.Context, lease *coordinator.Lease) error {
				random := rand.New(rand.NewPCG(seed, uint64(refresher.KeyDigest(lease.Key()))))
				for pace.Sleep(ctx, 5*time.Second) {
					load := 5 * random.Int64N(20_000) // 0 to twice its mean, which is at the floor
					if busy(lease.Key()) && !quiet.Load() {
						load = 5 * (500_000 + random.Int64N(1_000_000))
					}
					lease.AddLoad(load)
				}
				return nil
			}
			a := f.Start("a")
			f.AwaitCounts(poll, 10)
			f.Start("b")
			f.AwaitCounts(d, 5, 5)
			start := time.Now().Add(1)
			busyOnA := func() (n int) {
				for key, w := range f.Holders() {
					if w == a && busy(key) {
						n++
					}
				}
				return n
			}
			check.Equal(f.T, "busy leases on a", busyOnA(), 5)
			time.Sleep(10 * time.Minute)
			check.Equal(f.T, "split 3 and 2", slices.Contains([]int{2, 3}, busyOnA()), true)
			check.Equal(f.T, "counts", f.Counts(), []int{5, 5})
			pauseAtMost(f.T, movesAre(f, start, 4), 150*time.Millisecond)

			quiet.Store(true)
			start = time.Now()
			time.Sleep(time.Hour)
			movesAre(f, start, 0)
		})
	}
}

func TestInALargeGroupOnlyTheLeaderLists(t *testing.T) {
	fleet.Run(t, 4400, func(f *fleet.Fleet) {
		var listings atomic.Int32
		counting := withHook(func(_ context.Context, c faulty.Call) error {
			if c.Op == faulty.List && c.Space.Kind == refresher.Leases {
				listings.Add(1)
			}
			return c.Send()
		})
		var workers []*fleet.Worker
		for _, id := range named("w", 55) {
			workers = append(workers, f.Start(id, counting))
		}
		f.AwaitCounts(d, slices.Repeat([]int{80}, 55)...)
		time.Sleep(2 * d)
		for _, step := range []struct {
			do      func()
			limit   time.Duration
			workers int
			moves   int
		}{
			{workers[0].Crash, d + 2*poll, 54, 80},
			{func() { workers = append(workers, f.Start("joiner", counting)) }, 3 * poll, 55, 80},
			{workers[9].Drain, 3 * poll, 54, 80},
		} {
			start := time.Now()
			listings.Store(0)
			step.do()
			f.Await("even", step.limit, func() bool {
				counts := f.Counts()
				return len(counts) == step.workers && len(f.Holders()) == 4400 && counts[len(counts)-1]-counts[0] <= 1
			})
			if n := listings.Load(); n > 5 {
				f.T.Fatalf("%d listings", n)
			}
			movesAre(f, start, step.moves)
		}
		resignsThoughItsOrdersFail(f, workers[55], workers[10])
		time.Sleep(5 * d)
		orders, err := f.Rows(refresher.Orders).List(f.T.Context(), refresher.Consistent)
		check.OK(f.T, err)
		check.Equal(f.T, "orders left", len(orders.Leases), 0)
	})
}

// resignsThoughItsOrdersFail is part of another test because a large group is slow to set up.
func resignsThoughItsOrdersFail(f *fleet.Fleet, leader, leaver *fleet.Worker) {
	leaders := func() (ids []string) {
		roster, err := f.Rows(refresher.Roster).List(f.T.Context(), refresher.Consistent)
		check.OK(f.T, err)
		for _, row := range roster.Leases {
			if row.Owner != "" && row.Worker.Leads {
				ids = append(ids, refresher.ParseIdentity(row.Key).ID)
			}
		}
		return ids
	}
	check.Equal(f.T, "leaders", leaders(), []string{leader.ID})
	leader.Store.Set(faulty.FailIf(faulty.ErrInjected, func(c faulty.Call) bool { return c.Space.Kind == refresher.Orders }))
	leaver.Drain()
	time.Sleep(poll + poll/2)
	f.Start("a") // the lowest key leads
	time.Sleep(d)
	check.Equal(f.T, "leaders", leaders(), []string{"a"})
	leader.Store.Set(nil)
}
