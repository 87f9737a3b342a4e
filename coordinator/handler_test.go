package coordinator_test

import (
	"context"
	"errors"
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

var k0 = fleet.Key(0)

func position(p string) func(*coordinator.Progress) {
	return func(progress *coordinator.Progress) { progress.Checkpoint.Position = p }
}

// leases returns a handler that hands its leases to the test.
func leases() (coordinator.Handler, <-chan *coordinator.Lease) {
	gained := make(chan *coordinator.Lease, 1000)
	return func(ctx context.Context, lease *coordinator.Lease) error {
		gained <- lease
		<-ctx.Done()
		return nil
	}, gained
}

func TestSlowFlushIsRenewedThroughAndThenReleasedInOneWrite(t *testing.T) {
	inBothModes(t, 1, func(f *fleet.Fleet) {
		var returned atomic.Bool
		f.Handler = func(ctx context.Context, lease *coordinator.Lease) error {
			<-lease.Asked()
			time.Sleep(2 * d)
			defer returned.Store(true)
			return errors.Join(ctx.Err(), lease.Stage(position("flushed")))
		}
		a := settled(f, "a")[0]
		f.Handler = nil
		f.Start("b")
		var releases atomic.Int32
		a.Store.Set(func(_ context.Context, c faulty.Call) error {
			if c.Op == faulty.Swap && c.Key == k0 && (c.Next.Owner == "" || c.Next.Checkpoint.Position != "") {
				releases.Add(1)
				if !returned.Load() || c.Next.Owner != "" || c.Next.Checkpoint.Position != "flushed" {
					f.T.Errorf("wrote %+v; the handler had returned: %v", c.Next, returned.Load())
				}
			}
			return c.Send()
		})
		time.Sleep(poll)
		start := time.Now()
		a.Drain()
		check.OK(f.T, a.Wait())
		check.Equal(f.T, "releases", releases.Load(), 1)
		check.Is(f.T, context.Cause(f.Tenures(k0)[0].Context), coordinator.ErrHandedOver)
		pauseAtMost(f.T, movesAre(f, start, 1), 150*time.Millisecond)
		handoffs := a.Metrics.Durations(metrics.HandoffTime, metrics.Labels{Group: "default"})
		check.Equal(f.T, "handoff time", handoffs[0].Truncate(time.Second), 2*d)
	})
}

func TestHandlerThatStopsEarlyIsNamedAndRestartedWithBackoff(t *testing.T) {
	for words, stop := range map[string]func() error{
		"returned nil": func() error { return nil },
		"disk full":    func() error { return errors.New("disk full") },
		"panic: boom":  func() error { panic("boom") },
	} {
		fleet.Run(t, 1, func(f *fleet.Fleet) {
			var calls atomic.Int32
			var mended atomic.Bool
			f.Handler = func(ctx context.Context, _ *coordinator.Lease) error {
				if calls.Add(1); !mended.Load() {
					return stop()
				}
				<-ctx.Done()
				return nil
			}
			w := f.Start("a")
			time.Sleep(time.Minute)
			if n := calls.Load(); n < 8 || n > 20 || !w.Reports(k0, words) {
				f.T.Fatalf("%d calls in a minute, and the health is %v", n, w.Health())
			}
			mended.Store(true)
			time.Sleep(time.Minute)
			healthy(f, w)
			check.Equal(f.T, "tenures", len(f.Tenures(k0)), 1)
		})
	}
}

func TestHandlerThatOverrunsIsCancelledFencedAndNotStartedAgain(t *testing.T) {
	fleet.Run(t, 2, func(f *fleet.Fleet) {
		unstick, late := make(chan struct{}), make(chan error, 2)
		f.Handler = func(_ context.Context, lease *coordinator.Lease) error {
			check.OK(f.T, lease.Stage(position("staged")))
			<-lease.Asked()
			<-unstick
			late <- lease.Update(context.Background(), position("late"))
			return nil
		}
		a := settled(f, "a")[0]
		f.Handler = nil
		b := f.Start("b")
		f.AwaitCounts(30*time.Second+poll+slack, 1, 1)
		moved := fleet.Key(1)
		check.Is(f.T, context.Cause(f.Tenures(moved)[0].Context), coordinator.ErrLost)
		check.Equal(f.T, "named", a.Reports(moved, "did not return"), true)
		check.Equal(f.T, "checkpoint", f.Stored(moved).Checkpoint.Position, "staged")

		b.Drain()
		check.OK(f.T, b.Wait())
		time.Sleep(3 * d)
		check.Equal(f.T, "tenures", len(f.Tenures(moved)), 2)
		check.Equal(f.T, "named as unowned", a.Reports(moved, "nobody holds"), true)
		check.Equal(f.T, "unowned", a.Metrics.Value(metrics.LeasesUnowned, metrics.Labels{Group: "default"}), 1)

		close(unstick)
		check.Is(f.T, <-late, coordinator.ErrNotHeld)
		f.AwaitCounts(7*d, 2)
		time.Sleep(d)
		healthy(f, a)
	})
}

func TestRunReturnsAndNamesAHandlerThatNeverDoes(t *testing.T) {
	fleet.Run(t, 1, func(f *fleet.Fleet) {
		unstick := make(chan struct{})
		defer close(unstick)
		f.Options.HandoffTimeout = 3 * time.Second
		f.Handler = func(context.Context, *coordinator.Lease) error {
			<-unstick
			return nil
		}
		a := settled(f, "a")[0]
		a.Drain()
		f.Await("stopped", 3*time.Second+slack, a.Stopped)
		check.Contains(f.T, a.Wait().Error(), k0, "did not return")
		check.Equal(f.T, "owner", f.Stored(k0).Owner, "")
	})
}

func TestRunNamesAHandlerThatHadToBeCancelledAsItStopped(t *testing.T) {
	fleet.Run(t, 2, func(f *fleet.Fleet) {
		f.Options.HandoffTimeout = 3 * time.Second
		f.Handler = func(ctx context.Context, lease *coordinator.Lease) error {
			<-lease.Asked()
			<-ctx.Done()
			return nil
		}
		a := settled(f, "a")[0]
		f.Handler = nil
		f.Start("b")
		f.AwaitCounts(d, 1, 1)
		a.Drain()
		check.Contains(f.T, a.Wait().Error(), `["`+k0+`"] did not return`) // and not the key that moved earlier
	})
}

func TestUpdateFromTheFirstOfTwoTenures(t *testing.T) {
	inBothModes(t, 2, func(f *fleet.Fleet) {
		handler, gained := leases()
		f.Handler = handler
		settled(f, "a")
		first := map[string]*coordinator.Lease{}
		for range 2 {
			lease := <-gained
			first[lease.Key()] = lease
		}
		b := f.Start("b")
		key := (<-gained).Key()
		b.Drain()
		second := <-gained
		check.OK(f.T, second.Update(f.T.Context(), position("second")))
		check.Is(f.T, first[key].Update(f.T.Context(), position("first")), coordinator.ErrNotHeld)
		check.Is(f.T, first[key].Update(f.T.Context(), nil), coordinator.ErrNotHeld)
		check.Is(f.T, first[key].Err(), coordinator.ErrHandedOver)
		check.Equal(f.T, "checkpoint", f.Stored(key).Checkpoint.Position, "second")
	})
}

func TestFieldsPassToTheNextHolderAndOversizedOnesAreRefused(t *testing.T) {
	fleet.Run(t, 1, func(f *fleet.Fleet) {
		handler, gained := leases()
		f.Handler = handler
		a := f.Start("a")
		lease, ctx := <-gained, f.T.Context()
		var wg sync.WaitGroup
		for _, name := range []string{"leaseOwner", "b", "c"} {
			wg.Go(func() { check.OK(f.T, lease.Update(ctx, func(p *coordinator.Progress) { p.Fields[name] = "x" })) })
		}
		wg.Wait()
		err := lease.Update(ctx, func(p *coordinator.Progress) { p.Fields["big"] = strings.Repeat("x", refresher.MaxFields) })
		check.Is(f.T, err, refresher.ErrInvalid, "65536")
		check.OK(f.T, lease.Err())
		a.Crash()
		f.Start("b")
		check.Equal(f.T, "fields", (<-gained).Progress().Fields, map[string]string{"leaseOwner": "x", "b": "x", "c": "x"})
	})
}
