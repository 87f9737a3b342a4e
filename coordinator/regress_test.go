package coordinator_test

import (
	"context"
	"testing"
	"time"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/internal/testkit/fleet"
	"github.com/shardlease/shardlease/refresher"
)

// Each of these is a fault that the simulation can reach only by chance.

func TestHeirWhoseShareIsOnlyARemainderStillInherits(t *testing.T) {
	fleet.Run(t, 1, func(f *fleet.Fleet) {
		z := settled(f, "z")[0]
		f.Start("a")
		time.Sleep(d)
		z.Crash()
		f.Start("z")
		f.AwaitCounts(d+poll+slack, 1)
		check.Equal(f.T, "holders", ids(f), map[string]string{k0: "z"})
	})
}

func TestLateJoinOfADeadPredecessorDoesNotSupersedeAnExclusiveWorker(t *testing.T) {
	fleet.Run(t, 1, func(f *fleet.Fleet) {
		f.Options.Exclusive = true
		w := settled(f, "a")[0]
		w.Store.Set(faulty.FailIf(faulty.ErrInjected, all))
		time.Sleep(d)
		_, err := f.Rows(refresher.Roster).Create(f.T.Context(), refresher.Lease{
			Key: refresher.NewIdentity("a").Key(), Owner: "self", Worker: &refresher.Worker{State: refresher.Joining, Duration: d, Exclusive: true},
		})
		check.OK(f.T, err)
		w.Store.Set(nil)
		f.AwaitCounts(2*d, 1)
	})
}

func TestLeaderThatCannotCreateOrDiscoverGivesUpTheLead(t *testing.T) {
	for _, spoil := range []func(*fleet.Worker, *coordinator.Config){
		withHook(faulty.FailIf(faulty.ErrInjected, func(c faulty.Call) bool { return c.Writes() && c.Space.Kind == refresher.Leases })),
		func(_ *fleet.Worker, cfg *coordinator.Config) {
			cfg.Discover = func(context.Context, string) ([]coordinator.Spec, error) { return nil, faulty.ErrInjected }
		},
	} {
		fleet.Run(t, 1, func(f *fleet.Fleet) {
			f.Start("a", spoil)
			time.Sleep(poll)
			f.Start("b")
			f.AwaitCounts(2*d, 1)
		})
	}
}

func TestLeaseReleasedForOneAskerIsNotTakenByAnother(t *testing.T) {
	for offset := range 10 {
		fleet.Run(t, 6, func(f *fleet.Fleet) {
			settled(f, "a")
			start := time.Now()
			f.Start("z") // wants three, before it can know of b
			time.Sleep(100*time.Millisecond + time.Duration(offset)*10*time.Millisecond)
			f.Start("b")
			movesAre(f, start, 4)
		})
	}
}

func TestBrokenLeaderStaysAwayLongEnoughForAnotherToFreeAStrangersLease(t *testing.T) {
	fleet.Run(t, 1, func(f *fleet.Fleet) {
		_, err := f.Rows(refresher.Leases).Create(f.T.Context(), refresher.Lease{Key: k0, Owner: "dead java"})
		check.OK(f.T, err)
		f.Start("a", withHook(faulty.FailIf(faulty.ErrInjected, func(c faulty.Call) bool { return c.Writes() && c.Space.Kind == refresher.Leases })))
		f.Start("b")
		f.AwaitCounts(12*d, 1)
	})
}

func TestChildWaitsForARetiredParentOnlyIfThatIsWantedAgain(t *testing.T) {
	for _, want := range []string{"parent", "child"} {
		fleet.Run(t, 0, func(f *fleet.Fleet) {
			child := coordinator.Spec{Key: "child", Parents: []string{"parent"}}
			for _, row := range []refresher.Lease{{Key: "parent", Retired: true}, {Key: child.Key, Parents: child.Parents}} {
				_, err := f.Rows(refresher.Leases).Create(f.T.Context(), row)
				check.OK(f.T, err)
			}
			f.SetSpecs(child, coordinator.Spec{Key: want, Parents: map[string][]string{"child": child.Parents}[want]})
			f.Start("a")
			time.Sleep(d)
			awaitRunning(f, 0, want)
			check.Equal(f.T, "the child has run", len(f.Tenures("child")) > 0, want == "child")
		})
	}
}

func TestJoinRepeatedByTheNetworkAfterItsRowWasRemovedIsEndedAgain(t *testing.T) {
	fleet.Run(t, 2, func(f *fleet.Fleet) {
		a := settled(f, "a")[0]
		joins := make(chan faulty.Call, 1)
		b := f.Start("b", withHook(func(_ context.Context, c faulty.Call) error {
			if c.Op == faulty.Create {
				joins <- c
			}
			return c.Send()
		}))
		f.AwaitCounts(d, 1, 1)
		a.Store.Set(func(_ context.Context, c faulty.Call) error {
			err := c.Send()
			if c.Op == faulty.Delete && len(joins) > 0 {
				check.OK(f.T, (<-joins).Send())
			}
			return err
		})
		b.Drain()
		time.Sleep(20 * d)
		roster, err := f.Rows(refresher.Roster).List(f.T.Context(), refresher.Consistent)
		check.OK(f.T, err)
		check.Equal(f.T, "roster rows and undelivered joins", []int{len(roster.Leases), len(joins)}, []int{1, 0})
		healthy(f, a)
	})
}
