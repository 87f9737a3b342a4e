package coordinator_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/internal/testkit/fleet"
	"github.com/shardlease/shardlease/refresher"
)

// on gives a worker prefixes. There are 18 keys under "a/", and 6 under any other.
func on(prefixes ...string) func(*fleet.Worker, *coordinator.Config) {
	return func(_ *fleet.Worker, cfg *coordinator.Config) {
		cfg.KeyPrefixes = prefixes
		cfg.Discover = func(_ context.Context, prefix string) (specs []coordinator.Spec, _ error) {
			n := 6
			if prefix == "a/" {
				n = 18
			}
			for _, key := range named(prefix, n) {
				specs = append(specs, coordinator.Spec{Key: key})
			}
			return specs, nil
		}
	}
}

// mostHeld returns the most keys that a worker has run at once, on gaining one since a time.
func mostHeld(f *fleet.Fleet, since time.Time) (most int) {
	var tenures []fleet.Tenure
	for _, key := range append(named("a/", 18), named("b/", 6)...) {
		tenures = append(tenures, f.Tenures(key)...)
	}
	for _, gained := range tenures {
		held := 0
		for _, t := range tenures {
			if t.Worker == gained.Worker && !t.Began.After(gained.Began) && (t.Ended.IsZero() || t.Ended.After(gained.Began)) {
				held++
			}
		}
		if !gained.Began.Before(since) {
			most = max(most, held)
		}
	}
	return most
}

func TestDeployThatChangesThePrefixesOverloadsNobody(t *testing.T) {
	one, both := []string{"a/"}, []string{"a/", "b/"}
	for name, c := range map[string]struct {
		from, to []string
		surge    bool
		most     int // all 24 keys over the fewest workers
		after    []int
	}{
		"adding, starting first":   {one, both, true, 6, []int{6, 6, 6, 6}},
		"adding, stopping first":   {one, both, false, 8, []int{6, 6, 6, 6}},
		"removing, starting first": {both, one, true, 6, []int{4, 4, 5, 5}},
		"removing, stopping first": {both, one, false, 8, []int{4, 4, 5, 5}},
	} {
		t.Run(name, func(t *testing.T) {
			fleet.Run(t, 0, func(f *fleet.Fleet) {
				var old []*fleet.Worker
				for _, id := range named("old", 4) {
					old = append(old, f.Start(id, on(c.from...)))
				}
				time.Sleep(d / 2)
				start := time.Now()
				for i, w := range old {
					steps := []func(){
						func() { w.Drain(); check.OK(f.T, w.Wait()) },
						func() { f.Start(fmt.Sprint("new", i), on(c.to...)); time.Sleep(d / 2) },
					}
					if c.surge {
						slices.Reverse(steps)
					}
					steps[0]()
					steps[1]()
				}
				f.AwaitCounts(d/2, c.after...)
				_, pause := f.Moves(start)
				most := mostHeld(f, start)
				check.Equal(f.T, fmt.Sprint("the most held, ", most, ", is within one of the share"), most <= c.most+1, true)
				for _, key := range named("a/", 18) {
					tenures := f.Tenures(key)
					for _, tenure := range tenures[:len(tenures)-1] {
						check.Is(f.T, context.Cause(tenure.Context), coordinator.ErrHandedOver)
					}
				}
				pauseAtMost(f.T, pause, slack)
			})
		})
	}
}

func TestPoolsThatOverlapEvenOutAndComeToRest(t *testing.T) {
	fleet.Run(t, 0, func(f *fleet.Fleet) {
		f.Start("x", on("a/", "b/"))
		f.AwaitCounts(poll, 24)
		start := time.Now().Add(1)
		y := f.Start("y", on("a/"))
		f.AwaitCounts(4*poll, 12, 12)
		movesAre(f, start, 12)
		y.Crash()
		f.AwaitCounts(d+poll+slack, 24)
	})
}

func TestWorkerAtItsMaximumMakesRoomForKeysThatOnlyItCanRun(t *testing.T) {
	fleet.Run(t, 0, func(f *fleet.Fleet) {
		x := f.Start("x", on("a/"), func(_ *fleet.Worker, cfg *coordinator.Config) { cfg.MaxLeases = 6 })
		f.Start("y", on("a/"))
		f.AwaitCounts(4*poll, 6, 12)
		check.OK(f.T, x.SetKeyPrefixes("a/", "b/"))
		f.AwaitCounts(d, 6, 18)
	})
}

func TestPoolThatCannotTakeLeavesFreeLeasesToAnother(t *testing.T) {
	fleet.Run(t, 0, func(f *fleet.Fleet) {
		f.Start("broken", on("a/", "b/"), func(w *fleet.Worker, _ *coordinator.Config) {
			w.Store.Set(faulty.FailIf(faulty.ErrInjected, func(c faulty.Call) bool { return c.Op == faulty.Swap && c.Space.Kind == refresher.Leases }))
		})
		f.Start("sound", on("a/"))
		f.AwaitCounts(d, 18)
	})
}

func TestAPrefixThatIsDroppedWhileListingsFailIsGivenUpAfterwards(t *testing.T) {
	fleet.Run(t, 0, func(f *fleet.Fleet) {
		w := f.Start("a", on("a/", "b/"))
		f.AwaitCounts(d, 24)
		w.Store.Set(faulty.FailIf(refresher.ErrThrottled, func(c faulty.Call) bool { return c.Op == faulty.List }))
		check.OK(f.T, w.SetKeyPrefixes("b/"))
		time.Sleep(3 * d)
		w.Store.Set(nil)
		f.AwaitCounts(2*poll, 6)
	})
}
