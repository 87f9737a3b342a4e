package renewer_test

import (
	"context"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"
	"go.uber.org/goleak"
	"go.uber.org/zap"

	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/metrics"
	"github.com/shardlease/shardlease/refresher"
	"github.com/shardlease/shardlease/refresher/memory"
	"github.com/shardlease/shardlease/renewer"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const duration = renewer.DefaultLeaseDuration

// A rig is worker "me", joined, with the free leases "a" and "b".
type rig struct {
	*testing.T
	*renewer.Renewer
	ctx            context.Context
	mode           renewer.Mode
	store          *faulty.Store
	leases, roster *refresher.Refresher // past the faults
	metrics        *metrics.Memory
}

func inBothModes(t *testing.T, test func(*rig)) {
	t.Run("per worker", func(t *testing.T) { inMode(t, renewer.PerWorker, test) })
	t.Run("per lease", func(t *testing.T) { inMode(t, renewer.PerLease, test) })
}

func inMode(t *testing.T, mode renewer.Mode, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, ctx: t.Context(), mode: mode, store: &faulty.Store{Inner: &memory.Store{}}, metrics: &metrics.Memory{}}
		r.leases = refresher.New(r.store.Inner, refresher.Space{Kind: refresher.Leases, Group: "default"}, time.Second)
		r.roster = refresher.New(r.store.Inner, refresher.Space{Kind: refresher.Roster, Group: "default"}, time.Second)
		for _, key := range []string{"a", "b"} {
			_, err := r.leases.Create(r.ctx, refresher.Lease{Key: key})
			check.OK(t, err)
		}
		r.Renewer = r.process(false)
		check.OK(t, r.Initialize(r.ctx))
		test(r)
	})
}

// process returns another process with the id "me".
func (r *rig) process(exclusive bool) *renewer.Renewer {
	process, err := renewer.New(renewer.Config{
		Store: r.store, WorkerID: "me", Exclusive: exclusive, Renewal: r.mode, Logger: zap.NewNop(), Metrics: r.metrics,
	})
	check.OK(r.T, err)
	return process
}

func (r *rig) stored(key string) refresher.Lease {
	lease, err := r.leases.Get(r.ctx, key)
	check.OK(r.T, err)
	return lease
}

func (r *rig) worker(key string) refresher.Lease {
	row, err := r.roster.Get(r.ctx, key)
	check.OK(r.T, err)
	return row
}

// take holds a lease in the way that KCL's taker would.
func (r *rig) take(key string) renewer.Held {
	handle := r.Leases().Handle(r.stored(key))
	check.OK(r.T, handle.Take(r.ctx, r.Key()))
	r.AddLeasesToRenew(handle)
	held, ok := r.CurrentlyHeldLease(key)
	check.Equal(r.T, "held", ok, true)
	return held
}

func (r *rig) steal(key string) { check.OK(r.T, r.leases.Handle(r.stored(key)).Take(r.ctx, "thief")) }

func (r *rig) round() {
	r.Helper()
	check.OK(r.T, r.RenewLeases(r.ctx))
}

func (r *rig) holds(want ...string) {
	r.Helper()
	check.Equal(r.T, "held", slices.Sorted(maps.Keys(r.CurrentlyHeldLeases())), want)
	for _, key := range []string{"a", "b"} {
		_, held := r.CurrentlyHeldLease(key)
		check.Equal(r.T, key+" is held", held, slices.Contains(want, key))
	}
}

func (r *rig) update(held renewer.Held, position string) error {
	held.Checkpoint.Position = position
	return r.UpdateLease(r.ctx, held.Lease, held.Tenure.ConcurrencyToken(), "checkpoint")
}

// perRound is how much a round adds to a held lease's own counter.
func (r *rig) perRound() int64 {
	if r.mode == renewer.PerLease {
		return 1
	}
	return 0
}

func (r *rig) run() {
	ctx, stop := context.WithCancel(r.ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		r.Renewer.Run(ctx)
	}()
	r.Cleanup(func() {
		stop()
		<-done
	})
}

func (r *rig) count(name metrics.Name, operation string) float64 {
	return r.metrics.Value(name, metrics.Labels{Group: "default", Operation: operation})
}

func (r *rig) ctxOf(held renewer.Held) error { return context.Cause(held.Tenure.Context()) }

func failLeaseWrites() faulty.Hook {
	return faulty.FailIf(faulty.ErrInjected, func(c faulty.Call) bool { return c.Writes() && c.Space.Kind == refresher.Leases })
}

func TestRoundKeepsLeasesAndRaisesCounters(t *testing.T) {
	inBothModes(t, func(r *rig) {
		r.take("a")
		r.take("b")
		for range 3 {
			time.Sleep(duration / 2)
			r.round()
		}
		r.holds("a", "b")
		check.Equal(r.T, "lease counters", []int64{r.stored("a").Counter, r.stored("b").Counter}, []int64{1 + 3*r.perRound(), 1 + 3*r.perRound()})
		row := r.worker(r.Key())
		check.Equal(r.T, "worker counter and count", []int64{row.Counter, int64(row.Worker.Held)}, []int64{3, 2})
		check.Equal(r.T, "taken and held", []float64{r.count(metrics.LeasesTaken, ""), r.count(metrics.LeasesHeld, "")}, []float64{2, 2})
		check.Equal(r.T, "renewals timed", len(r.metrics.Durations(metrics.RenewalLatency, metrics.Labels{Group: "default", Operation: "worker"})), 3)
	})
}

// Under a worker lease a round writes no lease, so a theft is found by verifying.
func TestStolenLeaseIsLostAndCannotBeUpdated(t *testing.T) {
	inBothModes(t, func(r *rig) {
		a := r.take("a")
		r.take("b")
		r.steal("a")
		r.round()
		if r.mode == renewer.PerWorker {
			check.Is(r.T, r.Verify(r.ctx, "a"), renewer.ErrNotHeld)
		}
		r.holds("b")
		check.Is(r.T, r.ctxOf(a), renewer.ErrLost, "thief")
		check.Is(r.T, r.update(a, "1"), renewer.ErrNotHeld)
		check.Equal(r.T, "lost", r.count(metrics.LeasesLost, ""), 1)
		check.Equal(r.T, "owner", r.stored("a").Owner, "thief")
	})
}

func TestClearingAndDroppingFreeTheLeases(t *testing.T) {
	inBothModes(t, func(r *rig) {
		a := r.take("a")
		r.take("b")
		check.OK(r.T, r.DropLease(r.ctx, "a"))
		check.OK(r.T, r.DropLease(r.ctx, "never held"))
		r.holds("b")
		check.Is(r.T, r.ctxOf(a), renewer.ErrHandedOver)
		check.OK(r.T, r.ClearCurrentlyHeldLeases(r.ctx))
		r.round()
		r.holds()
		check.Equal(r.T, "owners", r.stored("a").Owner+r.stored("b").Owner, "")
		check.Equal(r.T, "lost", r.count(metrics.LeasesLost, ""), 0)
	})
}

func TestDropThatFailsIsFinishedByALaterRound(t *testing.T) {
	inBothModes(t, func(r *rig) {
		r.take("a")
		r.take("b")
		r.store.Set(failLeaseWrites())
		check.Is(r.T, r.DropLease(r.ctx, "a"), refresher.ErrUnavailable)
		check.Is(r.T, r.ClearCurrentlyHeldLeases(r.ctx), refresher.ErrUnavailable)
		r.holds()
		r.store.Set(nil)
		r.round()
		check.Equal(r.T, "owners", r.stored("a").Owner+r.stored("b").Owner, "")
	})
}

func TestGettersReturnDeepCopies(t *testing.T) {
	inBothModes(t, func(r *rig) {
		a := r.take("a")
		a.Fields = map[string]string{"f": "1"}
		check.OK(r.T, r.update(a, "1"))
		one, _ := r.CurrentlyHeldLease("a")
		all := r.CurrentlyHeldLeases()
		a.Fields["f"], one.Fields["f"], all["a"].Fields["f"] = "x", "y", "z"
		r.round()
		again, _ := r.CurrentlyHeldLease("a")
		check.Equal(r.T, "fields", again.Fields, map[string]string{"f": "1"})
		check.OK(r.T, r.DropLease(r.ctx, "a"))
		check.Equal(r.T, "copies' counters", []int64{one.Counter, all["a"].Counter}, []int64{2, 2})
	})
}

func TestUpdateChangesOnlyTheApplicationsPart(t *testing.T) {
	inBothModes(t, func(r *rig) {
		a := r.take("a")
		a.Owner, a.Counter, a.Parents, a.Retired, a.OwnerSwitches = "other", 99, []string{"p"}, true, 5
		a.Fields = map[string]string{"leaseOwner": "other"}
		check.OK(r.T, r.update(a, "7"))
		r.round()
		got := r.stored("a")
		check.Equal(r.T, "row", got, refresher.Lease{Key: "a", Owner: r.Key(), CheckpointedAt: time.Now().UTC().Truncate(time.Second), Counter: 2 + r.perRound(), WriteID: got.WriteID, Progress: refresher.Progress{
			Checkpoint: refresher.Checkpoint{Position: "7"}, Fields: a.Fields,
		}})
		check.Equal(r.T, "updates timed", len(r.metrics.Durations(metrics.UpdateLatency, metrics.Labels{Group: "default", Operation: "checkpoint"})), 1)

		check.Is(r.T, r.UpdateLease(r.ctx, a.Lease, uuid.New(), "checkpoint"), renewer.ErrNotHeld)
		check.Equal(r.T, "failures", r.count(metrics.UpdateFailures, "checkpoint"), 1)
		r.holds("a")
	})
}

func TestCounterMovedBehindOurBackLosesTheLeaseButLeavesNoOrphan(t *testing.T) {
	inBothModes(t, func(r *rig) {
		a := r.take("a")
		check.OK(r.T, r.leases.Handle(r.stored("a")).Update(r.ctx, refresher.Progress{Checkpoint: refresher.Checkpoint{Position: "edited"}}))
		check.Is(r.T, r.update(a, "1"), renewer.ErrNotHeld)
		r.holds()
		r.round()
		check.Equal(r.T, "owner and checkpoint", []string{r.stored("a").Owner, r.stored("a").Checkpoint.Position}, []string{"", "edited"})
	})
}

func TestUpdateFromAnEarlierTenureIsRefused(t *testing.T) {
	inBothModes(t, func(r *rig) {
		first := r.take("a")
		r.steal("a")
		check.Is(r.T, r.Verify(r.ctx, "a"), renewer.ErrNotHeld)
		second := r.take("a")
		check.Is(r.T, r.update(first, "old"), renewer.ErrNotHeld)
		check.Is(r.T, r.Release(r.ctx, first.Tenure, refresher.Parting{}, "late"), renewer.ErrNotHeld)
		check.OK(r.T, r.update(second, "new"))
		check.Equal(r.T, "fences", []int64{first.Tenure.Fence(), second.Tenure.Fence()}, []int64{1, 3})
	})
}

func TestLeaseAddedWithoutAWriteIsReleasedNotHeld(t *testing.T) {
	inBothModes(t, func(r *rig) {
		check.OK(r.T, r.leases.Handle(r.stored("a")).Take(r.ctx, r.Key()))
		r.steal("b")
		r.AddLeasesToRenew(r.Leases().Handle(r.stored("a")), r.Leases().Handle(r.stored("b")))
		r.holds()
		r.round()
		check.Equal(r.T, "owners", []string{r.stored("a").Owner, r.stored("b").Owner}, []string{"", "thief"})
	})
}

func TestNothingIsHeldPastTheDeadline(t *testing.T) {
	inBothModes(t, func(r *rig) {
		a := r.take("a")
		time.Sleep(9*time.Second - time.Nanosecond)
		r.holds("a")
		time.Sleep(time.Nanosecond)
		r.holds()
		check.Is(r.T, r.ctxOf(a), renewer.ErrLost)
		check.Is(r.T, r.RenewLeases(r.ctx), renewer.ErrLost)
		r.holds()
	})
}

func TestLeaseAddedAlreadyExpiredStaysInvisible(t *testing.T) {
	inMode(t, renewer.PerLease, func(r *rig) {
		r.run()
		handle := r.Leases().Handle(r.stored("a"))
		check.OK(r.T, handle.Take(r.ctx, r.Key()))
		time.Sleep(duration)
		synctest.Wait() // or the tick at this instant could take the release from the round
		r.AddLeasesToRenew(handle)
		r.round()
		r.holds()
		check.Equal(r.T, "owner", r.stored("a").Owner, "")
	})
	inMode(t, renewer.PerWorker, func(r *rig) {
		handle := r.Leases().Handle(r.stored("a"))
		check.OK(r.T, handle.Take(r.ctx, r.Key()))
		time.Sleep(duration)
		check.OK(r.T, r.Join(r.ctx))
		r.AddLeasesToRenew(handle)
		r.round()
		r.holds()
	})
}

func TestInitializePicksUpLeasesOnceTheirIncarnationHasEnded(t *testing.T) {
	inBothModes(t, func(r *rig) {
		r.take("a")
		r.steal("b")
		old := r.Key()
		r.Renewer = r.process(false)
		check.OK(r.T, r.Initialize(r.ctx))
		r.holds()
		check.OK(r.T, r.roster.Handle(r.worker(old)).Evict(r.ctx))
		check.OK(r.T, r.Initialize(r.ctx))
		r.holds("a")

		time.Sleep(duration)
		r.holds()
		check.OK(r.T, r.Initialize(r.ctx))
		r.holds("a")
	})
}

func TestExclusiveIDPicksUpAtOnceAndTheEarlierProcessNeverRejoins(t *testing.T) {
	inBothModes(t, func(r *rig) {
		a := r.take("a")
		earlier := r.Renewer
		r.Renewer = r.process(true)
		check.OK(r.T, r.Initialize(r.ctx))
		r.holds("a")

		check.Is(r.T, earlier.UpdateLease(r.ctx, a.Lease, a.Tenure.ConcurrencyToken(), "late"), renewer.ErrNotHeld)
		check.Is(r.T, earlier.RenewLeases(r.ctx), renewer.ErrLost)
		for range 2 {
			check.Contains(r.T, earlier.Join(r.ctx).Error(), "waiting to see")
			r.round()
		}
		check.Is(r.T, earlier.Join(r.ctx), renewer.ErrSuperseded, `"me"`)
		r.holds("a")
	})
}

func TestFailedUpdateKeepsTheLeaseAsItWas(t *testing.T) {
	inBothModes(t, func(r *rig) {
		a := r.take("a")
		r.store.Set(faulty.FailIf(refresher.ErrThrottled, faulty.Call.Writes))
		check.Is(r.T, r.update(a, "1"), refresher.ErrThrottled)
		check.Is(r.T, r.RenewLeases(r.ctx), refresher.ErrThrottled)
		check.Equal(r.T, "renewal failures", r.count(metrics.RenewalFailures, "worker"), 1)
		r.store.Set(nil)
		check.Is(r.T, r.update(a, strings.Repeat("9", 2000)), refresher.ErrInvalid)
		held, _ := r.CurrentlyHeldLease("a")
		check.Equal(r.T, "held", held.Lease, a.Lease)
		check.Equal(r.T, "stored", r.stored("a"), a.Lease)
	})
}

func TestPerLeaseDeadlineIsTheEarlierOfTwo(t *testing.T) {
	inBothModes(t, func(r *rig) {
		r.run()
		a := r.take("a")
		r.take("b")
		r.store.Set(func(ctx context.Context, c faulty.Call) error {
			if c.Key != "a" {
				return c.Send()
			}
			<-ctx.Done()
			return ctx.Err()
		})
		time.Sleep(9*time.Second + time.Millisecond)
		if r.mode == renewer.PerWorker {
			r.holds("a", "b")
			return
		}
		check.Is(r.T, r.ctxOf(a), renewer.ErrLost)
		time.Sleep(3 * duration)
		r.holds("b")
		r.store.Set(nil)
		time.Sleep(duration)
		check.Equal(r.T, "owner", r.stored("a").Owner, "")
		check.Equal(r.T, "problems", len(r.Board().Problems()), 0)
	})
}

func TestUpdateSparesAPerLeaseRenewal(t *testing.T) {
	inMode(t, renewer.PerLease, func(r *rig) {
		r.run()
		a := r.take("a")
		r.take("b")
		for range 10 {
			time.Sleep(3 * time.Second)
			check.OK(r.T, r.update(a, "1"))
		}
		check.Equal(r.T, "counters", []int64{r.stored("a").Counter, r.stored("b").Counter}, []int64{11, 9})
	})
}

type kclStore struct{ memory.Store }

func (*kclStore) Open(context.Context, ...refresher.Kind) (refresher.Traits, error) {
	return refresher.Traits{KCL: true}, nil
}

func TestPerLeaseRenewalIsTheDefaultOnlyOnAKCLTable(t *testing.T) {
	for want, store := range map[int64]refresher.Store{1: &memory.Store{}, 2: &kclStore{}} {
		synctest.Test(t, func(t *testing.T) {
			r, err := renewer.New(renewer.Config{Store: store})
			check.OK(t, err)
			check.OK(t, r.Join(t.Context()))
			free, err := r.Leases().Create(t.Context(), refresher.Lease{Key: "a"})
			check.OK(t, err)
			_, err = r.Take(t.Context(), free.Lease(), "test")
			check.OK(t, err)
			check.OK(t, r.RenewLeases(t.Context()))
			check.Equal(t, "counter", r.CurrentlyHeldLeases()["a"].Counter, want)
		})
	}
}

func TestJoinOfUnknownOutcomeIsNeverSentAgain(t *testing.T) {
	inMode(t, renewer.PerWorker, func(r *rig) {
		r.Renewer = r.process(false)
		var joins []string
		r.store.Set(func(_ context.Context, c faulty.Call) error {
			err := c.Send()
			if c.Op == faulty.Create {
				if joins = append(joins, c.Key); len(joins) == 1 {
					return faulty.ErrInjected
				}
			}
			return err
		})
		check.Is(r.T, r.Join(r.ctx), refresher.ErrUnavailable)
		_, err := r.Take(r.ctx, r.stored("a"), "too early")
		check.Is(r.T, err, renewer.ErrLost)
		check.OK(r.T, r.Join(r.ctx))
		check.Equal(r.T, "joins", joins, []string{joins[0], r.Key()})
		check.Equal(r.T, "the first is ended", r.worker(joins[0]).Owner, "")
	})
}

func TestTakeOfUnknownOutcomeLeavesNoOrphan(t *testing.T) {
	inBothModes(t, func(r *rig) {
		r.store.Set(func(_ context.Context, c faulty.Call) error {
			_ = c.Send()
			return faulty.ErrInjected
		})
		_, err := r.Take(r.ctx, r.stored("a"), "test")
		check.Is(r.T, err, refresher.ErrUnavailable)
		check.Equal(r.T, "owner", r.stored("a").Owner, r.Key())
		r.store.Set(nil)
		r.round()
		r.holds()
		check.Equal(r.T, "owner", r.stored("a").Owner, "")
	})
}

func TestRosterInANewerFormatIsRefused(t *testing.T) {
	inMode(t, renewer.PerWorker, func(r *rig) {
		r.store.Set(func(_ context.Context, c faulty.Call) error {
			err := c.Send()
			if c.Op == faulty.List {
				c.Listing.Unreadable = map[string]error{"future": refresher.ErrNewerFormat}
			}
			return err
		})
		check.Is(r.T, r.process(false).Join(r.ctx), refresher.ErrNewerFormat)
	})
}
