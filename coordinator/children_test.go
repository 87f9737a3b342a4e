package coordinator_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/internal/testkit/fleet"
	"github.com/shardlease/shardlease/refresher"
)

// soon is far less than it takes the leader to hear of a finished lease.
const soon = 100 * time.Millisecond

// A family is a fleet whose handlers finish on request, and name their children.
type family struct {
	*fleet.Fleet
	endings  map[string]chan []coordinator.Spec
	listings atomic.Int32 // of the leases
}

func withFamily(t *testing.T, keys int, test func(*family)) {
	fleet.Run(t, keys, func(fl *fleet.Fleet) {
		f := &family{Fleet: fl, endings: map[string]chan []coordinator.Spec{"child": make(chan []coordinator.Spec, 1)}}
		for i := range keys {
			f.endings[fleet.Key(i)] = make(chan []coordinator.Spec, 1)
		}
		f.Served = func(_ *fleet.Worker, c faulty.Call, _ error) {
			if c.Op == faulty.List && c.Space.Kind == refresher.Leases {
				f.listings.Add(1)
			}
		}
		f.Handler = func(ctx context.Context, lease *coordinator.Lease) error {
			select {
			case children := <-f.endings[lease.Key()]:
				check.OK(f.T, lease.SetChildren(children...))
				return coordinator.ErrFinished
			case <-ctx.Done():
				return nil
			}
		}
		test(f)
	})
}

func childOf(key string, parents ...string) coordinator.Spec {
	return coordinator.Spec{Key: key, Parents: parents}
}

// end finishes a lease, and adds its children to what is discovered.
func (f *family) end(key string, children ...coordinator.Spec) {
	f.SetSpecs(append(f.Specs(), children...)...)
	f.endings[key] <- children
}

func (f *family) awaitHeld(limit time.Duration, keys ...string) {
	f.T.Helper()
	f.Await(fmt.Sprint("holders of ", keys), limit, func() bool {
		holders := f.Holders()
		return !slices.ContainsFunc(keys, func(key string) bool { return holders[key] == nil })
	})
}

func TestChildrenStartWithoutAListingAndAreThenBalanced(t *testing.T) {
	for _, key := range []string{k0, fleet.Key(3)} {
		withFamily(t, 4, func(f *family) {
			settled(f.Fleet, "a", "b")
			time.Sleep(d)
			f.listings.Store(0)
			f.end(key, childOf("c1", key), childOf("c2", key), childOf("c3", key))
			f.awaitHeld(soon, "c1", "c2", "c3")
			check.Equal(f.T, "listings", f.listings.Load(), 0)
			f.AwaitCounts(d, 3, 3)
		})
	}
}

func TestAMergedChildWaitsForBothParents(t *testing.T) {
	for _, gap := range []time.Duration{0, 3 * time.Millisecond, 10 * time.Millisecond, 3 * d} {
		for _, other := range []string{fleet.Key(1), fleet.Key(3)} {
			withFamily(t, 4, func(f *family) {
				settled(f.Fleet, "a", "b")
				child := childOf("child", k0, other)
				f.end(k0, child)
				time.Sleep(gap)
				check.Equal(f.T, "early holders", len(f.Tenures("child")), 0)
				f.end(other, child)
				f.awaitHeld(soon, "child")
				f.AwaitCounts(2*d, 1, 2)
			})
		}
	}
}

func TestAChildWaitsForAParentWhoseRowIsYetToBeCreated(t *testing.T) {
	withFamily(t, 2, func(f *family) {
		settled(f.Fleet, "a")
		f.SetSpecs(append(f.Specs(), childOf("uncle", fleet.Key(1)))...)
		f.end(k0, childOf("child", k0, "uncle"))
		time.Sleep(3 * d)
		awaitRunning(f.Fleet, 0, fleet.Key(1))
	})
}

func TestChildrenThatTheirParentsHolderCannotTakeGoToOthers(t *testing.T) {
	withFamily(t, 1, func(f *family) {
		f.Options.MaxLeases = 1
		f.Start("a")
		f.Start("b")
		time.Sleep(2*d + poll)
		f.end(k0, childOf("c1", k0), childOf("c2", k0))
		f.awaitHeld(3*poll, "c1", "c2")
	})
}

func TestChildrenStartOnceAFailedReleaseHasBeenRepeated(t *testing.T) {
	withFamily(t, 1, func(f *family) {
		worker := settled(f.Fleet, "a")[0]
		worker.Store.Set(faulty.FailIf(faulty.ErrInjected, func(c faulty.Call) bool { return c.Key == k0 && c.Writes() }))
		f.end(k0, childOf("child", k0))
		time.Sleep(2 * d)
		check.Equal(f.T, "early holders", len(f.Tenures("child")), 0)
		worker.Store.Set(nil)
		f.awaitHeld(poll+soon, "child")
	})
}

func TestDescendantsThatAreListedLateAreNotForgotten(t *testing.T) {
	withFamily(t, 1, func(f *family) {
		f.Start("a", func(_ *fleet.Worker, cfg *coordinator.Config) {
			cfg.Forget = func(key string, _ coordinator.Progress) bool {
				f.T.Errorf("%s was forgotten", key)
				return true
			}
		})
		f.endings[k0] <- []coordinator.Spec{childOf("child", k0)}
		f.endings["child"] <- []coordinator.Spec{childOf("grandchild", "child")}
		time.Sleep(10 * d)
		awaitRunning(f.Fleet, 0, "grandchild")
		check.Equal(f.T, "holders of the grandchild", len(f.Tenures("grandchild")), 1)
	})
}

func TestChildrenAreChecked(t *testing.T) {
	fleet.Run(t, 1, func(f *fleet.Fleet) {
		f.Handler = func(_ context.Context, lease *coordinator.Lease) error {
			check.Is(f.T, lease.SetChildren(childOf("child", "another")), refresher.ErrInvalid, "not among its parents")
			check.Is(f.T, lease.SetChildren(childOf("", k0)), refresher.ErrInvalid, "lease key")
			return coordinator.ErrFinished
		}
		f.Start("a")
		time.Sleep(d)
		check.Equal(f.T, "finished", f.Stored(k0).Finished(), true)
	})
}

func TestEmptyKeysGetRowsOnlyBehindAnUnfinishedAncestor(t *testing.T) {
	withFamily(t, 1, func(f *family) {
		worker := settled(f.Fleet, "a")[0]
		f.SetSpecs(
			coordinator.Spec{Key: k0, Empty: true},
			coordinator.Spec{Key: "behind", Parents: []string{k0}, Empty: true}, childOf("waits", "behind"),
			coordinator.Spec{Key: "old", Empty: true},
			coordinator.Spec{Key: "older", Parents: []string{"old"}, Empty: true}, childOf("runs", "older"),
		)
		worker.Refresh()
		time.Sleep(d)
		awaitRunning(f.Fleet, 0, k0, "runs")
		rows, err := f.Rows(refresher.Leases).List(f.T.Context(), refresher.Consistent)
		check.OK(f.T, err)
		check.Equal(f.T, "rows", len(rows.Leases), 4)
	})
}

func TestALongHistorySpacesListingsOutButDelaysNoFailover(t *testing.T) {
	const history, ends = 3000, 40
	withFamily(t, 2*ends, func(f *family) {
		specs := f.Specs()
		for i := range history {
			specs = append(specs, coordinator.Spec{Key: fmt.Sprint("old", i), Start: refresher.Checkpoint{Position: refresher.ShardEnd}})
		}
		f.SetSpecs(specs...)
		workers := []*fleet.Worker{f.Start("a"), f.Start("b")}
		f.AwaitCounts(3*d, ends, ends)
		time.Sleep(d)

		f.listings.Store(0)
		for i := range ends {
			key := fleet.Key(i)
			f.end(key, childOf(key+"l", key), childOf(key+"r", key))
			f.awaitHeld(d, key+"l", key+"r")
			time.Sleep(poll)
		}
		if n := f.listings.Load(); n > ends/2 {
			f.T.Errorf("%d listings for %d splits", n, ends)
		}
		f.AwaitCounts(4*d, 3*ends/2, 3*ends/2)
		workers[1].Crash()
		// The first takes fail, so the plan has to be made again and again.
		mended := time.Now().Add(d + 3*poll)
		workers[0].Store.Set(faulty.FailIf(faulty.ErrInjected, func(c faulty.Call) bool {
			return c.Writes() && c.Space.Kind == refresher.Leases && time.Now().Before(mended)
		}))
		f.AwaitCounts(2*d+2*poll, 3*ends)
	})
}
