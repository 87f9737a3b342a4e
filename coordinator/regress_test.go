package coordinator_test

import (
	"context"
	"testing"
	"time"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/internal/check"
	"github.com/shardlease/shardlease/internal/faulty"
	"github.com/shardlease/shardlease/internal/fleet"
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
			Key: refresher.NewIdentity("a").Key(), Owner: "self", Worker: refresher.Worker{State: refresher.Joining, Duration: d, Exclusive: true},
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
			cfg.Discover = func(context.Context) ([]coordinator.Spec, error) { return nil, faulty.ErrInjected }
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
