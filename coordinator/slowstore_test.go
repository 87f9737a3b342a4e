package coordinator_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/internal/testkit/fleet"
	"github.com/shardlease/shardlease/metrics"
	"github.com/shardlease/shardlease/refresher"
	"github.com/shardlease/shardlease/renewer"
)

// lateBy holds each reply back for a time in a range.
func lateBy(least, most time.Duration) faulty.Hook {
	return func(ctx context.Context, c faulty.Call) error {
		err := c.Send()
		if !pace.Sleep(ctx, least+rand.N(most-least+1)) {
			return faulty.ErrInjected
		}
		return err
	}
}

func checkNoneLost(f *fleet.Fleet) {
	f.T.Helper()
	for _, w := range f.Workers() {
		check.Equal(f.T, "leases lost by "+w.Name, w.Metrics.Value(metrics.LeasesLost, metrics.Labels{Group: "default"}), 0)
	}
}

func TestLeasesMoveAndNoneIsLostWhenEveryReplyIsLate(t *testing.T) {
	for _, duration := range []time.Duration{time.Second, d, time.Minute} {
		for _, least := range []time.Duration{duration / 20, duration * 4 / 10} {
			t.Run(fmt.Sprint(duration, " and from ", least), func(t *testing.T) {
				inBothModes(t, 6, func(f *fleet.Fleet) {
					f.Options.LeaseDuration = duration
					f.Latency = func() time.Duration { return 0 }
					late := withHook(lateBy(least, duration*4/10))
					first := f.Start("a", late)
					f.AwaitCounts(10*duration, 6)
					f.Start("b", late)
					f.AwaitCounts(20*duration, 3, 3)
					first.Drain()
					check.OK(f.T, first.Wait())
					f.AwaitCounts(20*duration, 6)
					checkNoneLost(f)
				})
			})
		}
	}
}

func TestManyLeasesAreRenewedOneByOneWhenEveryReplyIsLate(t *testing.T) {
	fleet.Run(t, 150, func(f *fleet.Fleet) {
		f.Options.Renewal, f.Handler = renewer.PerLease, checkpointing
		w := f.Start("a")
		f.AwaitCounts(d, 150)
		w.Store.Set(lateBy(4*time.Second, 4*time.Second))
		time.Sleep(3 * d)
		checkNoneLost(f)
		w.Store.Set(nil)
	})
}

func TestWorkerComesBackFromAnOutageWhileRepliesAreLate(t *testing.T) {
	inBothModes(t, 2, func(f *fleet.Fleet) {
		w := f.Start("a")
		f.AwaitCounts(d, 2)
		w.Store.Set(hang)
		f.Await("the loss", d, func() bool { return len(f.Counts()) == 0 })
		w.Store.Set(lateBy(4*time.Second, 4*time.Second))
		f.AwaitCounts(6*d, 2)
	})
}

// checkpointing stores a new checkpoint every 10 s.
func checkpointing(ctx context.Context, lease *coordinator.Lease) error {
	for n := 0; pace.Sleep(ctx, 10*time.Second); n++ {
		_ = lease.Update(ctx, func(p *coordinator.Progress) { p.Checkpoint.Position = strconv.Itoa(n) }) // the next may succeed
	}
	return nil
}

// A smallTable serves so many writes a second, and saves up one second's worth.
type smallTable struct {
	rate int

	mu     sync.Mutex
	freeAt time.Time
	tried  int
}

func (s *smallTable) serve(_ context.Context, c faulty.Call) error {
	if c.Writes() && !s.admit() {
		return refresher.ErrThrottled
	}
	return c.Send()
}

func (s *smallTable) admit() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tried++
	owed := max(time.Until(s.freeAt), 0)
	if owed >= time.Second {
		return false
	}
	s.freeAt = time.Now().Add(owed + time.Second/time.Duration(s.rate))
	return true
}

func (s *smallTable) takeTried() (tried int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	tried, s.tried = s.tried, 0
	return tried
}

func checkpointsMoveWithin(f *fleet.Fleet, period time.Duration) {
	f.T.Helper()
	before := map[string]string{}
	for _, spec := range f.Specs() {
		before[spec.Key] = f.Stored(spec.Key).Checkpoint.Position
	}
	time.Sleep(period)
	for key, position := range before {
		check.Equal(f.T, "the checkpoint of "+key+" has moved", f.Stored(key).Checkpoint.Position != position, true)
	}
}

func TestWorkersShareATableThatIsTooSmall(t *testing.T) {
	for _, workers := range []int{1, 4} {
		t.Run(fmt.Sprint(workers, " workers"), func(t *testing.T) {
			fleet.Run(t, 100, func(f *fleet.Fleet) {
				f.Handler = checkpointing
				for _, id := range named("w", workers) {
					f.Start(id)
				}
				time.Sleep(d / 2)
				table := &smallTable{rate: 5}
				for _, w := range f.Workers() {
					w.Store.Set(table.serve)
				}
				time.Sleep(2 * d)
				table.takeTried()
				const period = 90 * time.Second
				checkpointsMoveWithin(f, period)
				checkNoneLost(f)
				tried := float64(table.takeTried()) / period.Seconds()
				if tried > float64(2*table.rate) {
					f.T.Fatalf("%.1f writes a second were tried", tried)
				}

				for _, w := range f.Workers() {
					w.Store.Set(nil)
				}
				checkpointsMoveWithin(f, 2*d)
				healthy(f, f.Workers()...)
			})
		})
	}
}

func TestGroupStartsAndHandsOverOnATableThatIsTooSmall(t *testing.T) {
	fleet.Run(t, 40, func(f *fleet.Fleet) {
		f.Handler = checkpointing
		small := withHook((&smallTable{rate: 5}).serve)
		first := f.Start("a", small)
		f.AwaitCounts(3*time.Minute, 40)
		f.Start("b", small)
		f.AwaitCounts(3*time.Minute, 20, 20)
		first.Drain()
		check.OK(f.T, first.Wait())
		f.AwaitCounts(3*time.Minute, 40)
		checkNoneLost(f)
	})
}

func TestReleasesLeaveRoomForRenewalsOnATableThatIsTooSmall(t *testing.T) {
	for _, rate := range []int{1, 2, 4} {
		fleet.Run(t, 20*rate, func(f *fleet.Fleet) {
			w := f.Start("a")
			f.AwaitCounts(d, 20*rate)
			w.Store.Set((&smallTable{rate: rate}).serve)
			w.Drain()
			check.OK(f.T, w.Wait())
		})
	}
}

func TestRowsThatAreAlwaysThrottledStarveNoOthers(t *testing.T) {
	fleet.Run(t, 16, func(f *fleet.Fleet) {
		f.Handler = checkpointing
		w := f.Start("a")
		f.AwaitCounts(d, 16)
		w.Store.Set(faulty.FailIf(refresher.ErrThrottled, func(c faulty.Call) bool { return c.Writes() && c.Key < fleet.Key(3) && c.Key >= k0 }))
		time.Sleep(2 * time.Minute)
		before := f.Stored(fleet.Key(9)).Checkpoint.Position
		time.Sleep(90 * time.Second)
		check.Equal(f.T, "the checkpoint has moved", f.Stored(fleet.Key(9)).Checkpoint.Position != before, true)
		w.Store.Set(nil)
	})
}

func TestAHandlerThatIsAskedForDoesNotWaitBehindOtherCheckpoints(t *testing.T) {
	fleet.Run(t, 100, func(f *fleet.Fleet) {
		f.Handler = func(ctx context.Context, lease *coordinator.Lease) error {
			for !pace.Closed(lease.Asked()) && pace.Sleep(ctx, time.Second) {
				_ = lease.Update(ctx, nil) // the next may succeed
			}
			return nil
		}
		w := f.Start("a")
		f.AwaitCounts(d, 100)
		w.Store.Set((&smallTable{rate: 2}).serve)
		time.Sleep(3 * d)
		f.Options.MaxLeases = 3
		f.Start("b")
		f.AwaitCounts(2*d, 3, 97)
		w.Store.Set(nil)
	})
}
