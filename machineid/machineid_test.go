package machineid

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap"

	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/refresher"
	"github.com/shardlease/shardlease/refresher/memory"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const second = time.Second

// A rig is one namespace on fake time.
type rig struct {
	*testing.T
	ctx   context.Context
	store *memory.Store
	ids   int
	hook  faulty.Hook
}

func run(t *testing.T, ids int, test func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(&rig{T: t, ctx: t.Context(), store: &memory.Store{}, ids: ids}) })
}

// An instance has its own clock and its own way to the store.
type instance struct {
	*Lease
	rig  *rig
	link *faulty.Store
	skew atomic.Int64
	took time.Duration
}

func (r *rig) try(cfg Config, skew time.Duration) (*instance, error) {
	in := &instance{rig: r, link: &faulty.Store{Inner: r.store}}
	in.link.Set(r.hook)
	in.skew.Store(int64(skew))
	cfg.Store, cfg.IDs, cfg.Logger = in.link, r.ids, zap.NewNop()
	cfg.Clock = func() time.Time { return time.Now().Add(time.Duration(in.skew.Load())) }
	began := time.Now()
	lease, err := Acquire(r.ctx, cfg)
	if in.Lease, in.took = lease, time.Since(began); err == nil {
		r.Cleanup(func() { _ = lease.Release(context.Background()) })
	}
	return in, err
}

func (r *rig) start(name string) *instance {
	r.Helper()
	in, err := r.try(Config{Instance: name, Stable: strings.HasPrefix(name, "stable")}, 0)
	check.OK(r, err)
	return in
}

func (in *instance) is(id int, took time.Duration) *instance {
	in.rig.Helper()
	check.Equal(in.rig, "id and wait", fmt.Sprint(in.ID(), in.took.Round(second)), fmt.Sprint(id, took))
	return in
}

func (in *instance) crash()   { in.link.Dead.Store(true) }
func (in *instance) release() { check.OK(in.rig, in.Release(in.rig.ctx)) }

func (in *instance) now() time.Time {
	in.rig.Helper()
	stamp, err := in.Now(in.rig.ctx)
	check.OK(in.rig, err)
	return stamp
}

// stored returns id 0.
func (r *rig) stored() Info {
	infos, err := List(r.ctx, r.store, "")
	check.OK(r, err)
	return infos[0]
}

func TestOwnThenReleasedThenNewThenExpired(t *testing.T) {
	run(t, 5, func(r *rig) {
		dead, a, b := r.start("dead").is(0, 0), r.start("a").is(1, 0), r.start("b").is(2, 0)
		dead.crash()
		time.Sleep(time.Minute)
		for range 20 {
			a.release()
			b.release()
			b, a = r.start("b").is(2, 0), r.start("a").is(1, 0)
		}
		b.release()
		r.start("c").is(2, 0)
		r.start("b").is(3, 0)
		r.start("d").is(4, 0)
		r.start("e").is(0, 10*second)

		last, err := r.try(Config{}, 0)
		check.Is(r, err, ErrExhausted, `all 5 in namespace "default"`)
		check.Equal(r, "refused once all had renewed", last.took < 7*second, true)
		other, err := r.try(Config{Namespace: "other"}, 0)
		check.OK(r, err)
		other.is(0, 0)
	})
}

func TestARestartWaitsOutItsOwnLeaseAndANamesakeGetsAnother(t *testing.T) {
	run(t, 4, func(r *rig) {
		first := r.start("a")
		first.crash()
		again := r.start("a").is(0, 10*second)
		check.Is(r, context.Cause(first.Context()), ErrLost)
		check.Equal(r, "a namesake's id", r.start("a").ID(), 1)
		check.OK(r, again.Err())
	})
}

func TestAStableInstanceKeepsItsID(t *testing.T) {
	run(t, 2, func(r *rig) {
		r.start("other")
		stable := r.start("stable").is(1, 0)
		for _, stop := range []func(*instance){(*instance).release, (*instance).crash} {
			stop(stable)
			time.Sleep(time.Hour)
			_, err := r.try(Config{}, 0)
			check.Is(r, err, ErrExhausted)
			stable = r.start("stable")
			check.Equal(r, "id", stable.ID(), 1)
		}
		_, err := r.try(Config{Instance: "stable", Stable: true}, 0)
		check.Is(r, err, ErrInUse, `"stable" is renewing machine id 1`)

		used := stable.now()
		stable.release()
		r.ids = 1
		_, err = r.try(Config{Instance: "stable", Stable: true}, 0)
		check.Is(r, err, refresher.ErrInvalid, "has id 1")

		r.ids = 2
		check.Is(r, Forget(r.ctx, r.store, "", "other"), refresher.ErrNotFound)
		check.OK(r, Forget(r.ctx, r.store, "", "stable"))
		check.Equal(r, "its heir's first timestamp", r.start("heir").now().Sub(used), 5001*time.Millisecond)
	})
}

func TestAnEarlierIDThatIsNowOutOfRangeIsLeft(t *testing.T) {
	run(t, 2, func(r *rig) {
		other := r.start("other")
		r.start("a").is(1, 0).release()
		other.release()
		r.ids = 1
		a, err := r.try(Config{Instance: "a", Stable: true}, 0)
		check.OK(r, err)
		a.is(0, 0)
	})
}

func TestAReleasedIDThatNeedsNoWaitComesFirst(t *testing.T) {
	run(t, 2, func(r *rig) {
		busy, idle := r.start("busy"), r.start("idle")
		busy.now()
		busy.release()
		idle.release()
		r.start("next").is(1, 0)
	})
}

func TestAnUnreadableIDIsPassedOver(t *testing.T) {
	run(t, 2, func(r *rig) {
		r.hook = func(_ context.Context, c faulty.Call) error {
			err := c.Send()
			if c.Op == faulty.List {
				c.Listing.Unreadable = map[string]error{"0": refresher.ErrNewerFormat}
			}
			return err
		}
		r.start("a").is(1, 0)
		_, err := r.try(Config{}, 0)
		check.Is(r, err, ErrExhausted, "cannot be read", "newer format")
	})
}

func TestVersionRenewedAtAndWatermarkAreApart(t *testing.T) {
	run(t, 1, func(r *rig) {
		began, a := time.Now().UTC(), r.start("a")
		want := Info{Instance: "a", Held: true, RenewedAt: began}
		step := func(what string) {
			r.Helper()
			synctest.Wait()
			check.Equal(r, what, r.stored(), want)
			check.Equal(r, what+", as the holder has it", a.Info(), want)
			want.Version++
		}
		step("a claim")
		time.Sleep(second)
		a.now()
		want.Watermark = began.Add(6 * second)
		step("a reservation")
		time.Sleep(3 * second)
		want.RenewedAt = began.Add(3333 * time.Millisecond)
		step("a renewal")
		a.release()
		want.Held = false
		step("a release")
	})
}

func TestAnOwnerThatWasReplacedCanWriteNothing(t *testing.T) {
	run(t, 1, func(r *rig) {
		a := r.start("a")
		a.crash()
		b := r.start("b")
		a.link.Dead.Store(false)
		_, err := a.Now(r.ctx)
		check.Is(r, err, ErrLost)
		before := r.stored()
		check.Is(r, a.Release(r.ctx), ErrLost, `its latest holder is "b"`)
		check.Equal(r, "row", r.stored(), before)
		b.now()
	})
}

func TestReleasingAfterAnExpirySparesTheWait(t *testing.T) {
	run(t, 1, func(r *rig) {
		a := r.start("a")
		a.crash()
		<-a.Context().Done()
		a.link.Dead.Store(false)
		a.release()
		r.start("a").is(0, 0)
	})
}

func TestTheNextOwnerStartsAboveTheWatermark(t *testing.T) {
	for _, stop := range []func(*instance){(*instance).release, (*instance).crash} {
		for _, tick := range []time.Duration{time.Millisecond, second} {
			run(t, 1, func(r *rig) {
				a, err := r.try(Config{Tick: tick}, 20500*time.Millisecond)
				check.OK(r, err)
				used := a.now()
				stop(a)
				b, err := r.try(Config{Tick: tick}, 0)
				check.OK(r, err)
				check.Equal(r, "the wait is over", time.Since(used), 5*second+tick)
				check.Equal(r, "first timestamp", b.now().Sub(used), 5*second+tick)
			})
		}
	}
}

func TestALongerWaitIsAnErrorThatNamesTheSkew(t *testing.T) {
	run(t, 1, func(r *rig) {
		ahead, err := r.try(Config{}, 5*time.Minute)
		check.OK(r, err)
		ahead.now()
		ahead.release()
		_, err = r.try(Config{}, 0)
		check.Is(r, err, ErrSkew, "5m5.001s behind", "machine id 0", "30s")

		r.ids = 2
		stable := r.start("stable").is(1, 0)
		stable.now()
		stable.release()
		r.ids = 3
		_, err = r.try(Config{Instance: "stable", Stable: true}, -time.Minute)
		check.Is(r, err, ErrSkew, "1m5.001s behind", "machine id 1")
	})
}

func TestAClockThatIsSetBackIsWaitedForUpToTheLimit(t *testing.T) {
	run(t, 1, func(r *rig) {
		a := r.start("a")
		last, began := a.now(), time.Now()
		a.skew.Add(int64(-20 * second))
		check.Equal(r, "timestamp", a.now(), last)
		check.Equal(r, "wait", time.Since(began), 20*second)

		a.skew.Add(int64(-2 * time.Minute))
		_, err := a.Now(r.ctx)
		check.Is(r, err, ErrSkew, "2m0s behind")
		a.skew.Store(0)
		check.Equal(r, "once it is right again", a.now().Sub(last), 20*second)
	})
}

func TestAClockThatIsFarAheadCannotRuinAnID(t *testing.T) {
	run(t, 1, func(r *rig) {
		a, err := r.try(Config{}, 1000*time.Hour)
		check.OK(r, err)
		_, err = a.Now(r.ctx)
		check.Is(r, err, ErrSkew, "1000h0m0s ahead")
		a.release()
		check.Equal(r, "watermark", r.stored().Watermark, time.Time{})
	})
}

func TestOnlyAcknowledgedTimeIsIssuedAndABusyCallerNeverWaits(t *testing.T) {
	run(t, 1, func(r *rig) {
		var mute atomic.Bool
		r.hook = func(_ context.Context, c faulty.Call) error {
			time.Sleep(50 * time.Millisecond)
			if err := c.Send(); !mute.Load() {
				return err
			}
			return faulty.ErrInjected
		}
		a := r.start("a")
		a.now()
		for range 6000 {
			time.Sleep(10 * time.Millisecond)
			called := time.Now()
			check.Equal(r, "timestamp", a.now().Sub(called), 0)
		}
		mute.Store(true)
		time.Sleep(100 * time.Millisecond)
		acknowledged := a.Info().Watermark
		for {
			stamp, err := a.Now(r.ctx)
			if err != nil {
				check.Is(r, err, ErrLost)
				break
			}
			check.Equal(r, "beyond the reservation", stamp.After(acknowledged), false)
			time.Sleep(10 * time.Millisecond)
		}
		check.Equal(r, "more was reserved than acknowledged", r.stored().Watermark.After(acknowledged), true)
	})
}

func TestACrowdGetsDistinctIDsWithFewWrites(t *testing.T) {
	for _, c := range []struct{ ids, released int }{{1024, 0}, {200, 0}, {256, 50}} {
		run(t, c.ids, func(r *rig) {
			var earlier []*instance
			for range c.released {
				earlier = append(earlier, r.start(""))
			}
			for _, in := range earlier {
				in.release()
			}
			var writes atomic.Int64
			r.hook = func(_ context.Context, c faulty.Call) error {
				if c.Writes() {
					writes.Add(1)
				}
				time.Sleep(5 * time.Millisecond) // so all move in step, which is the worst case
				return c.Send()
			}
			var crowd sync.WaitGroup
			var taken sync.Map
			for range 200 {
				crowd.Go(func() {
					in := r.start("")
					in.now()
					_, twice := taken.LoadOrStore(in.ID(), true)
					check.Equal(r, "given twice or out of range", twice || in.ID() >= c.ids, false)
				})
			}
			crowd.Wait()
			if each := float64(writes.Load()) / 200; each > 5 {
				r.Errorf("%+v: %.1f writes each", c, each)
			}
		})
	}
}

func TestWrongSettingsAreRefused(t *testing.T) {
	for words, cfg := range map[string]Config{
		"store":               {},
		"given a name":        {Stable: true},
		"namespace":           {Namespace: "\xff"},
		"number of ids -1":    {IDs: -1},
		"number of ids 65537": {IDs: MaxIDs + 1},
		"tick 1.5ms":          {Tick: 1500 * time.Microsecond},
		"lease duration 1ms":  {LeaseDuration: time.Millisecond},
		"longest wait 1s":     {MaxWait: second},
	} {
		_, err := Acquire(t.Context(), cfg)
		check.Is(t, err, refresher.ErrInvalid, words)
	}
}

func TestAClaimThatWasUndoneIsNotTakenForALiveHolder(t *testing.T) {
	for dead, heir := range map[string]string{"stable": "stable", "a": "b"} {
		run(t, 1, func(r *rig) {
			r.start(dead).crash()
			var writes atomic.Int64
			r.hook = faulty.FailIf(faulty.ErrInjected, func(c faulty.Call) bool { return c.Writes() && writes.Add(1) <= 4 })
			check.Equal(r, "id", r.start(heir).ID(), 0)
		})
	}
}

func TestForgetOutlastsARenewalThatComesBetween(t *testing.T) {
	run(t, 1, func(r *rig) {
		stable, slow := r.start("stable"), &faulty.Store{Inner: r.store}
		slow.Set(func(_ context.Context, c faulty.Call) error {
			if c.Op == faulty.List {
				defer time.Sleep(4 * second)
			}
			return c.Send()
		})
		check.OK(r, Forget(r.ctx, slow, "", "stable"))
		check.Equal(r, "kept", r.stored().Stable, false)
		time.Sleep(4 * second)
		check.Is(r, stable.Err(), ErrLost, "taken")
	})
}

func TestTheClockCanCallTheLease(t *testing.T) {
	run(t, 1, func(r *rig) {
		var armed atomic.Pointer[Lease]
		lease, err := Acquire(r.ctx, Config{Store: r.store, Clock: func() time.Time {
			if lease := armed.Swap(nil); lease != nil {
				_, err := lease.Now(r.ctx)
				check.OK(r, err)
				check.OK(r, lease.Release(r.ctx))
			}
			return time.Now()
		}})
		check.OK(r, err)
		armed.Store(lease)
		_, err = lease.Now(r.ctx)
		check.Is(r, err, ErrLost)
	})
}

func TestAWaitThatIsCutShortSaysWhatItWasFor(t *testing.T) {
	for words, stop := range map[string]func(*instance){
		`an id in namespace "default" to expire`: (*instance).crash,
		"this clock, which is 3s behind":         (*instance).release,
	} {
		run(t, 1, func(r *rig) {
			a := r.start("stable")
			a.now()
			stop(a)
			ctx, cancel := context.WithTimeout(r.ctx, 2050*time.Millisecond)
			defer cancel()
			_, err := Acquire(ctx, Config{Store: r.store, Instance: "stable", Stable: true})
			check.Is(r, err, context.DeadlineExceeded, words)
		})
	}
}
