package coordinator_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/internal/testkit/fleet"
	"github.com/shardlease/shardlease/metrics"
	"github.com/shardlease/shardlease/refresher"
)

func all(faulty.Call) bool { return true }

func withHook(hook faulty.Hook) func(*fleet.Worker, *coordinator.Config) {
	return func(w *fleet.Worker, _ *coordinator.Config) { w.Store.Set(hook) }
}

func hang(ctx context.Context, _ faulty.Call) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestOutageEndsWithTheLeasesWhereTheyWere(t *testing.T) {
	for name, hook := range map[string]faulty.Hook{
		"writes throttled": faulty.FailIf(refresher.ErrThrottled, faulty.Call.Writes),
		"reads fail":       faulty.FailIf(faulty.ErrInjected, func(c faulty.Call) bool { return !c.Writes() }),
		"everything hangs": hang,
	} {
		for _, length := range []time.Duration{6 * time.Second, 8 * time.Second, 2 * d} {
			t.Run(fmt.Sprint(name, " for ", length), func(t *testing.T) {
				inBothModes(t, 14, func(f *fleet.Fleet) {
					var workers []*fleet.Worker
					for _, id := range named("w", 4) {
						workers = append(workers, f.Start(id))
						time.Sleep(2300 * time.Millisecond) // so that their deadlines differ
					}
					before := ids(f)
					for _, w := range workers {
						w.Store.Set(hook)
					}
					time.Sleep(length)
					for _, w := range workers {
						w.Store.Set(nil)
					}
					time.Sleep(3 * d)
					check.Equal(f.T, "holders", ids(f), before)
					healthy(f, workers...)
				})
			})
		}
	}
}

func TestAnyStartUpCallMayFailOnce(t *testing.T) {
	for _, landed := range []bool{false, true} {
		for n := range int32(25) {
			fleet.Run(t, 3, func(f *fleet.Fleet) {
				var calls atomic.Int32
				w := f.Start("a", withHook(func(_ context.Context, c faulty.Call) error {
					if calls.Add(1) != n+1 {
						return c.Send()
					}
					if landed {
						_ = c.Send()
					}
					return faulty.ErrInjected
				}))
				f.AwaitCounts(2*poll, 3)
				f.Await("the failing call", 2*d, func() bool { return calls.Load() > n })
				w.Drain()
				check.OK(f.T, w.Wait())
			})
		}
	}
}

func TestStoppingReturnsWhereverTheStoreHangs(t *testing.T) {
	for n := range int32(25) {
		fleet.Run(t, 3, func(f *fleet.Fleet) {
			var calls atomic.Int32
			w := f.Start("a", withHook(func(ctx context.Context, c faulty.Call) error {
				if calls.Add(1) > n {
					return hang(ctx, c)
				}
				return c.Send()
			}))
			time.Sleep(poll)
			w.Drain()
			f.Await("stopped", 2*d, w.Stopped)
		})
	}
}

func TestStartUpGivesUpOnALastingFailure(t *testing.T) {
	for err, limit := range map[error]time.Duration{refresher.ErrDenied: slack, refresher.ErrTable: slack, refresher.ErrUnavailable: 2 * d} {
		fleet.Run(t, 1, func(f *fleet.Fleet) {
			w := f.Start("a", withHook(faulty.FailIf(err, all)))
			f.Await("stopped", limit, w.Stopped)
			check.Is(f.T, w.Wait(), err)
		})
	}
}

func TestDeletedRowIsReportedAndCreatedAgainFromItsStart(t *testing.T) {
	for _, updates := range []bool{true, false} {
		fleet.Run(t, 0, func(f *fleet.Fleet) {
			start := refresher.Checkpoint{Position: "start"}
			f.SetSpecs(coordinator.Spec{Key: "x", Start: start}, coordinator.Spec{Key: "y", Start: start})
			handler, gained := leases()
			f.Handler, f.Tampered = handler, true
			workers := settled(f, "a", "b")
			var lease *coordinator.Lease
			for lease == nil || lease.Err() != nil || f.Holders()[lease.Key()] != workers[1] {
				lease = <-gained
			}
			check.OK(f.T, f.Rows(refresher.Leases).Handle(f.Stored(lease.Key())).Delete(f.T.Context()))
			limit := 8 * d // the audit finds it
			if updates {
				check.Is(f.T, lease.Update(f.T.Context(), position("9")), coordinator.ErrNotHeld)
				check.Contains(f.T, workers[1].Log(), "ERROR\tthe row of a held lease was deleted")
				limit = 3 * poll
			}
			f.Await("running again", limit, func() bool { return lease.Err() != nil && len(f.Holders()) == 2 })
			check.Is(f.T, lease.Err(), coordinator.ErrLost)
			check.Contains(f.T, workers[0].Log(), "ERROR\ta lease's row was deleted")
			check.Equal(f.T, "checkpoint", f.Stored(lease.Key()).Checkpoint, start)
		})
	}
}

func TestDeletedTableIsReportedUntilItIsBack(t *testing.T) {
	fleet.Run(t, 2, func(f *fleet.Fleet) {
		w := settled(f, "a")[0]
		w.Store.Set(faulty.FailIf(refresher.ErrTable, all))
		f.AwaitCounts(d)
		time.Sleep(5 * d)
		check.Equal(f.T, "named", w.Reports("", "table missing"), true)
		check.Contains(f.T, w.Log(), "ERROR", "table missing")
		w.Store.Set(nil)
		f.AwaitCounts(2*poll, 2)
	})
}

func TestEveryWriteLosesItsFirstReply(t *testing.T) {
	inBothModes(t, 6, func(f *fleet.Fleet) {
		var mu sync.Mutex
		seen := map[string]bool{}
		lossy := withHook(func(_ context.Context, c faulty.Call) error {
			err := c.Send()
			id := fmt.Sprint(c.Op, c.Key, c.Next.Counter)
			if c.Op == faulty.Create && c.Space.Kind == refresher.Roster {
				id = refresher.ParseIdentity(c.Key).ID
			}
			mu.Lock()
			defer mu.Unlock()
			if c.Writes() && !seen[id] {
				seen[id] = true
				return faulty.ErrInjected
			}
			return err
		})
		f.Handler = func(ctx context.Context, lease *coordinator.Lease) error {
			asked := lease.Asked()
			check.OK(f.T, lease.Update(ctx, func(p *coordinator.Progress) { p.Checkpoint.Position += "u" }))
			<-asked
			return lease.Stage(func(p *coordinator.Progress) { p.Checkpoint.Position += "r" })
		}
		a := f.Start("a", lossy)
		f.AwaitCounts(3*poll, 6)
		start := time.Now().Add(1)
		b := f.Start("b", lossy)
		movesAre(f, start, 3)
		a.Drain()
		check.OK(f.T, a.Wait())
		movesAre(f, start, 6)
		for key := range f.Holders() {
			check.Equal(f.T, "checkpoint", f.Stored(key).Checkpoint.Position, "uru")
		}
		for _, w := range []*fleet.Worker{a, b} {
			check.Equal(f.T, "lost", w.Metrics.Value(metrics.LeasesLost, metrics.Labels{Group: "default"}), 0)
		}
	})
}

// The fleet itself checks that no lease is taken while its context is live.
func TestCutOffWorkerCancelsEverythingThoughAHandlerIsBlocked(t *testing.T) {
	inBothModes(t, 8, func(f *fleet.Fleet) {
		unblock := make(chan struct{})
		defer close(unblock)
		f.Handler = func(ctx context.Context, lease *coordinator.Lease) error {
			if lease.Key() == k0 {
				<-unblock
			}
			<-ctx.Done()
			return nil
		}
		a := settled(f, "a")[0]
		f.Handler = nil
		f.Start("b")
		f.AwaitCounts(d, 4, 4)
		a.Store.Set(hang)
		f.AwaitCounts(d+poll+slack, 8)
		check.Is(f.T, context.Cause(f.Tenures(k0)[0].Context), coordinator.ErrLost)
		check.Equal(f.T, "lost", a.Metrics.Value(metrics.LeasesLost, metrics.Labels{Group: "default"}), 4)

		a.Store.Set(nil)
		f.AwaitCounts(d, 4, 4)
	})
}

func TestWorkerThatCannotTakeStandsAside(t *testing.T) {
	for name, fails := range map[string]func(faulty.Call) bool{
		"writes": func(c faulty.Call) bool { return c.Space.Kind == refresher.Leases && c.Writes() },
		"all":    func(c faulty.Call) bool { return c.Space.Kind == refresher.Leases },
	} {
		t.Run(name, func(t *testing.T) {
			fleet.Run(t, 9, func(f *fleet.Fleet) {
				workers := settled(f, "b", "c")
				start := time.Now()
				broken := f.Start("a", withHook(faulty.FailIf(faulty.ErrInjected, fails)))
				time.Sleep(3 * d)
				check.Equal(f.T, "named", broken.Reports("", "cannot take leases"), true)
				_, pause := f.Moves(start)
				pauseAtMost(f.T, pause, time.Second+slack)

				workers[0].Crash()
				f.AwaitCounts(2*d, 9)
				broken.Store.Set(nil)
				f.AwaitCounts(7*d, 4, 5)
				time.Sleep(d)
				healthy(f, broken)
			})
		})
	}
}

func TestAskerThatDiesCostsOneShortPause(t *testing.T) {
	fleet.Run(t, 4, func(f *fleet.Fleet) {
		settled(f, "a")
		start := time.Now()
		b := f.Start("b")
		time.Sleep(150 * time.Millisecond)
		b.Crash()
		pauseAtMost(f.T, movesAre(f, start, 2), time.Second+slack)
		check.Equal(f.T, "counts", f.Counts(), []int{4})
	})
}

func TestAuditFindsAnOrphanAndATheft(t *testing.T) {
	fleet.Run(t, 4, func(f *fleet.Fleet) {
		f.Tampered = true
		workers := settled(f, "a", "b")
		keyOf := map[*fleet.Worker]string{}
		for key, w := range f.Holders() {
			keyOf[w] = key
		}
		// Each is given a lease that the other is running, so the counts stay right.
		first, second := f.Stored(keyOf[workers[0]]), f.Stored(keyOf[workers[1]])
		check.OK(f.T, f.Rows(refresher.Leases).Handle(first).Take(f.T.Context(), second.Owner))
		check.OK(f.T, f.Rows(refresher.Leases).Handle(second).Take(f.T.Context(), first.Owner))
		time.Sleep(9 * d)
		check.Equal(f.T, "counts", f.Counts(), []int{2, 2})
		for key, w := range f.Holders() {
			tenures := f.Tenures(key)
			check.Equal(f.T, "owner", refresher.ParseIdentity(f.Stored(key).Owner).ID, w.ID)
			check.Equal(f.T, "counter", f.Stored(key).Counter, tenures[len(tenures)-1].Fence)
		}
	})
}

func TestOwnerOutsideTheRosterIsJudgedByTheLeasesOwnCounter(t *testing.T) {
	for owner, stolen := range map[string]int{"java-worker": 2, refresher.NewIdentity("reaped").Key(): 0} {
		fleet.Run(t, 4, func(f *fleet.Fleet) {
			var handles []*refresher.Handle
			for _, spec := range f.Specs() {
				handle, err := f.Rows(refresher.Leases).Create(f.T.Context(), refresher.Lease{Key: spec.Key, Owner: owner})
				check.OK(f.T, err)
				handles = append(handles, handle)
			}
			f.Start("a")
			for range 10 {
				time.Sleep(d / 3)
				for _, handle := range handles {
					_ = handle.Renew(f.T.Context()) // fails for those stolen
				}
			}
			time.Sleep(d - time.Millisecond)
			check.Equal(f.T, "held while the owner may be alive", len(f.Holders()), stolen)
			f.AwaitCounts(d, 4)
		})
	}
}

func TestUnreadableRowsAreNamedAndTheRestRuns(t *testing.T) {
	fleet.Run(t, 3, func(f *fleet.Fleet) {
		future := refresher.NewIdentity("future").Key()
		_, err := f.Rows(refresher.Leases).Create(f.T.Context(), refresher.Lease{Key: fleet.Key(1), Owner: future})
		check.OK(f.T, err)
		w := f.Start("a", withHook(func(_ context.Context, c faulty.Call) error {
			err := c.Send()
			if c.Op == faulty.List {
				key := map[refresher.Kind]string{refresher.Leases: k0, refresher.Roster: future}[c.Space.Kind]
				c.Listing.Unreadable = map[string]error{key: refresher.ErrUnreadable}
			}
			return err
		}))
		time.Sleep(10 * d)
		awaitRunning(f, 0, fleet.Key(2))
		check.Equal(f.T, "named", []bool{w.Reports(k0, "unreadable"), w.Reports(future, "unreadable")}, []bool{true, true})
		if n := strings.Count(w.Log(), "ERROR"); n > 8 {
			f.T.Fatalf("two lasting problems were logged %d times", n)
		}
	})
}
