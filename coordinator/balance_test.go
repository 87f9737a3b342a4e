package coordinator_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/fleet"
	"github.com/shardlease/shardlease/metrics"
	"github.com/shardlease/shardlease/refresher"
	"github.com/shardlease/shardlease/renewer"
)

// Every duration in these tests is on fake time. D is the lease duration.
const (
	d    = renewer.DefaultLeaseDuration
	poll = time.Second
	// slack covers the few calls that follow a decision.
	slack = 300 * time.Millisecond
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func inBothModes(t *testing.T, keys int, test func(*fleet.Fleet)) {
	for name, mode := range map[string]renewer.Mode{"per worker": renewer.PerWorker, "per lease": renewer.PerLease} {
		t.Run(name, func(t *testing.T) {
			fleet.Run(t, keys, func(f *fleet.Fleet) {
				f.Options.Renewal = mode
				test(f)
			})
		})
	}
}

// settled starts workers, and waits until they are even and have come to rest.
func settled(f *fleet.Fleet, ids ...string) (workers []*fleet.Worker) {
	f.T.Helper()
	keys := len(f.Specs())
	var counts []int
	for i, id := range ids {
		workers = append(workers, f.Start(id))
		if n := (keys + i) / len(ids); n > 0 {
			counts = append(counts, n)
		}
	}
	f.AwaitCounts(d, counts...)
	time.Sleep(2*d + 1234*time.Millisecond)
	return workers
}

func named(prefix string, n int) (ids []string) {
	for i := range n {
		ids = append(ids, fmt.Sprintf("%s%02d", prefix, i))
	}
	return ids
}

func ids(f *fleet.Fleet) map[string]string {
	ids := map[string]string{}
	for key, w := range f.Holders() {
		ids[key] = w.ID
	}
	return ids
}

// movesAre checks, once all has had time to settle, the moves made since a time.
func movesAre(f *fleet.Fleet, since time.Time, want int) (pause time.Duration) {
	f.T.Helper()
	time.Sleep(3 * d)
	moves, pause := f.Moves(since)
	check.Equal(f.T, "moves", moves, want)
	return pause
}

func pauseAtMost(t *testing.T, got, limit time.Duration) {
	t.Helper()
	if got > limit {
		t.Fatalf("a pause of %v, want at most %v", got, limit)
	}
}

func healthy(f *fleet.Fleet, workers ...*fleet.Worker) {
	f.T.Helper()
	for _, w := range workers {
		check.Equal(f.T, "problems of "+w.Name, w.Health(), nil)
	}
}

func TestJoinMakesTheFewestMovesAndThenAllIsQuiet(t *testing.T) {
	for _, joiner := range []string{"0 becomes the leader", "z"} {
		inBothModes(t, 64, func(f *fleet.Fleet) {
			workers := settled(f, "a", "b", "c", "d")
			start := time.Now()
			workers = append(workers, f.Start(joiner))
			f.AwaitCounts(poll+slack, 12, 13, 13, 13, 13)
			pauseAtMost(f.T, movesAre(f, start, 12), 150*time.Millisecond)
			for key, w := range f.Holders() {
				if tenures := f.Tenures(key); w.ID == joiner {
					check.Is(f.T, context.Cause(tenures[len(tenures)-2].Context), coordinator.ErrHandedOver)
				}
			}

			log := workers[0].Log() + workers[4].Log()
			time.Sleep(20 * d)
			check.Equal(f.T, "the log of a settled fleet", workers[0].Log()+workers[4].Log(), log)
			healthy(f, workers...)
		})
	}
}

func TestReplacingTheWholeFleetAtOnce(t *testing.T) {
	for _, overlap := range []time.Duration{0, 300 * time.Millisecond, 950 * time.Millisecond, 5 * time.Second} {
		fleet.Run(t, 64, func(f *fleet.Fleet) {
			f.Options.LeaseDuration = time.Minute
			old := settled(f, named("old", 4)...)
			start := time.Now()
			for _, id := range named("new", 4) {
				f.Start(id)
				time.Sleep(overlap / 4)
			}
			stopped := time.Now()
			for _, w := range old {
				w.Drain()
			}
			for _, w := range old {
				check.OK(f.T, w.Wait())
			}
			f.AwaitCounts(2*poll, 16, 16, 16, 16)
			_, pause := f.Moves(start)
			pauseAtMost(f.T, pause, time.Second-1)
			for key := range f.Holders() {
				for _, tenure := range f.Tenures(key) {
					if slices.Contains(old, tenure.Worker) && tenure.Began.After(stopped) {
						f.T.Fatalf("%s moved to the draining %s", key, tenure.Worker.Name)
					}
				}
			}
		})
	}
}

func TestTheOnlyWorkerIsStoppedAndThenKilled(t *testing.T) {
	inBothModes(t, 4, func(f *fleet.Fleet) {
		first := settled(f, "a")[0]
		first.Drain()
		f.Await("stopped", slack, first.Stopped)
		check.OK(f.T, first.Wait())
		second := f.Start("b")
		f.AwaitCounts(slack, 4)
		time.Sleep(d)
		second.Crash()
		f.Start("c")
		f.AwaitCounts(d+slack, 4)
	})
}

func TestSurvivorsAdoptTheLeasesOfACrashedWorker(t *testing.T) {
	for victim := range 2 { // the leader, then another
		inBothModes(t, 12, func(f *fleet.Fleet) {
			workers := settled(f, "a", "b", "c")
			start := time.Now()
			workers[victim].Crash()
			f.AwaitCounts(d+poll+slack, 6, 6)
			movesAre(f, start, 4)
			check.Equal(f.T, "expired", workers[2].Metrics.Value(metrics.LeasesExpired, metrics.Labels{Group: "default"}), 2)
			roster, err := f.Rows(refresher.Roster).List(f.T.Context(), refresher.Consistent)
			check.OK(f.T, err)
			check.Equal(f.T, "roster rows once the dead one is reaped", len(roster.Leases), 2)
		})
	}
}

func TestRestartedWorkerGetsItsOwnLeasesBack(t *testing.T) {
	for victim := range 4 { // with and without an extra lease
		for _, restarts := range []int{1, 3} {
			fleet.Run(t, 18, func(f *fleet.Fleet) {
				w := settled(f, "a", "b", "c", "d")[victim]
				before, start := ids(f), time.Now()
				for range restarts {
					w.Crash()
					w = f.Start(w.ID)
					time.Sleep(700 * time.Millisecond)
				}
				lost := len(before) - len(f.Holders())
				f.AwaitCounts(d+poll+slack, 4, 4, 5, 5)
				movesAre(f, start, lost)
				check.Equal(f.T, "holders", ids(f), before)
			})
		}
	}
}

func exclusive(_ *fleet.Worker, cfg *coordinator.Config) { cfg.Exclusive = true }

func TestExclusiveWorkerResumesAtOnce(t *testing.T) {
	fleet.Run(t, 9, func(f *fleet.Fleet) {
		workers := settled(f, "a", "b")
		before := ids(f)
		workers[1].Crash()
		f.Start("b", exclusive)
		f.AwaitCounts(slack, 4, 5)
		check.Equal(f.T, "holders", ids(f), before)
	})
}

func TestEarlierProcessWithAnExclusiveIDStopsWithAnError(t *testing.T) {
	fleet.Run(t, 4, func(f *fleet.Fleet) {
		f.Tampered, f.Options.Exclusive = true, true
		earlier := settled(f, "a")[0]
		later := f.Start("a")
		f.Await("stopped", d+2*poll, earlier.Stopped)
		check.Is(f.T, earlier.Wait(), coordinator.ErrSuperseded)
		time.Sleep(3 * d)
		check.Equal(f.T, "holder", f.Holders()[fleet.Key(0)], later)
		check.Equal(f.T, "counts", f.Counts(), []int{4})
	})
}

func TestTwoLiveProcessesWithOneID(t *testing.T) {
	inBothModes(t, 8, func(f *fleet.Fleet) {
		first := settled(f, "twin")[0]
		start := time.Now()
		second := f.Start("twin")
		f.AwaitCounts(d, 4, 4)
		movesAre(f, start, 4)
		for _, w := range []*fleet.Worker{first, second} {
			check.Contains(f.T, w.Log(), "another live process has this worker id")
			check.Equal(f.T, "lost", w.Metrics.Value(metrics.LeasesLost, metrics.Labels{Group: "default"}), 0)
		}
	})
}

func TestStaggeredWorkersEndEvenAndStill(t *testing.T) {
	for _, stagger := range []time.Duration{0, 130 * time.Millisecond, 2 * time.Second} {
		fleet.Run(t, 160, func(f *fleet.Fleet) {
			for _, id := range slices.Backward(named("w", 20)) {
				f.Start(id)
				time.Sleep(stagger)
			}
			f.AwaitCounts(5*time.Second, slices.Repeat([]int{8}, 20)...)
			movesAre(f, time.Now().Add(1), 0)
		})
	}
}

func TestAlmostAsManyWorkersAsLeases(t *testing.T) {
	for _, c := range []struct{ keys, workers, moves int }{{10, 8, 1}, {10, 9, 1}, {10, 10, 0}, {10, 12, 0}} {
		fleet.Run(t, c.keys, func(f *fleet.Fleet) {
			settled(f, named("w", c.workers)...)
			start := time.Now()
			f.Start("joiner")
			movesAre(f, start, c.moves)
		})
	}
}

func TestMoreWantsThanFitInARow(t *testing.T) {
	fleet.Run(t, 1000, func(f *fleet.Fleet) {
		settled(f, "a")
		start := time.Now()
		f.Start("b")
		f.AwaitCounts(4*time.Second, 500, 500)
		movesAre(f, start, 500)
	})
}

func TestGroupsAndPrefixesKeepApart(t *testing.T) {
	fleet.Run(t, 0, func(f *fleet.Fleet) {
		start := func(id, group, prefix string) *fleet.Worker {
			return f.Start(id, exclusive, func(_ *fleet.Worker, cfg *coordinator.Config) {
				cfg.Group, cfg.KeyPrefixes, cfg.Discover, cfg.Keys = group, []string{prefix}, nil, named(prefix+group, 4)
			})
		}
		start("a", "one", "x/")
		start("b", "one", "x/")
		start("a", "two", "x/")
		gone := start("a", "one", "y/")
		f.AwaitCounts(2*poll, 2, 2, 4, 4)
		since := time.Now().Add(1)
		gone.Drain()
		movesAre(f, since, 0)
		check.Equal(f.T, "counts", f.Counts(), []int{2, 2, 4})
		status, err := coordinator.ReadStatus(f.T.Context(), f.Store, "one")
		check.OK(f.T, err)
		var states []string
		for _, lease := range status.Leases {
			states = append(states, lease.State)
		}
		check.Equal(f.T, "states", states, []string{"held", "held", "held", "held", "free", "free", "free", "free"})
	})
}
