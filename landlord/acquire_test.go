package landlord

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shardlease/shardlease/internal/tenancy"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/refresher"
)

func TestThePolicyGrantsNoMoreThanWasAskedFor(t *testing.T) {
	generous := func(Request, bool) (time.Duration, error) { return Forever, nil }
	for _, c := range []struct {
		policy         Policy
		asked, granted time.Duration
	}{
		{nil, Any, 10 * second}, {nil, Forever, time.Hour}, {nil, 3 * second, 3 * second},
		{Limit(2*second, 5*second), Any, 2 * second}, {Limit(2*second, 5*second), time.Minute, 5 * second},
		{generous, 3 * second, 3 * second}, {generous, Any, 24 * time.Hour}, {generous, Forever, 24 * time.Hour},
	} {
		run(t, func(r *rig) {
			lease := r.process("a", c.policy).take("x", c.asked)
			check.Equal(r, "granted", lease.Granted(), c.granted)
			check.Equal(r, "time left", time.Until(lease.Expiration()), c.granted/10*9)
		})
	}
}

func TestThePolicyCanDeny(t *testing.T) {
	run(t, func(r *rig) {
		errFull := errors.New("full")
		p := r.process("a", func(request Request, _ bool) (time.Duration, error) {
			if request.Name == "brief" {
				return time.Millisecond, nil
			}
			return 0, errFull
		})
		r.only(p.try("brief"), ErrDenied)
		_, err := p.Acquire(r.ctx, Request{Name: "x"})
		r.only(err, ErrDenied)
		check.Is(r, err, errFull)
		check.Equal(r, "the first fence", r.process("b").take("x", Any).Fence(), 1)
	})
}

func TestBadInputIsRefusedBeforeAnyCall(t *testing.T) {
	run(t, func(r *rig) {
		p := r.process("a")
		for words, request := range map[string]Request{
			"resource name: it is empty": {},
			"limit is 512":               {Name: strings.Repeat("x", 513)},
			"not UTF-8":                  {Name: "\xff"},
			"duration -1s":               {Name: "x", Duration: -second},
			"duration 1ms":               {Name: "x", Duration: time.Millisecond},
			"application fields":         {Name: "x", Fields: map[string]string{"f": strings.Repeat("x", 1<<16)}},
		} {
			_, err := p.TryAcquire(r.ctx, request)
			check.Is(r, err, refresher.ErrInvalid, words)
			_, err = p.Acquire(r.ctx, request)
			check.Is(r, err, refresher.ErrInvalid, words)
		}
		check.Equal(r, "calls", p.calls.Load(), 0)
		_, err := New(Config{Group: "\xff", Holder: strings.Repeat("x", 256)})
		check.Is(r, err, refresher.ErrInvalid, "store", "group", "holder")
	})
}

func TestUncontendedCallsTakeAtMostTwoRequests(t *testing.T) {
	run(t, func(r *rig) {
		p := r.process("a")
		for fence := range int64(2) {
			lease, err := p.Acquire(r.ctx, Request{Name: "x"})
			check.OK(r, err)
			check.Equal(r, "fence", lease.Fence(), fence+1)
			check.Equal(r, "requests to acquire", p.calls.Swap(0), 2)
			check.OK(r, lease.Renew(r.ctx, Any))
			check.Equal(r, "requests to renew", p.calls.Swap(0), 1)
			check.OK(r, lease.Cancel(r.ctx))
			check.Equal(r, "requests to cancel", p.calls.Swap(0), 1)
		}
	})
}

func TestAWaiterGetsAReleasedLeasePromptlyAndADeadHoldersAfterItsDuration(t *testing.T) {
	run(t, func(r *rig) {
		first := r.process("a").take("x", time.Minute)
		time.AfterFunc(7*second, func() { check.OK(r, first.Cancel(r.ctx)) })
		next, err := r.process("b").Acquire(r.ctx, Request{Name: "x", Duration: 20 * second, Fields: map[string]string{"f": "b's"}})
		check.OK(r, err)
		r.between("handed over", r.now(), 7*second, 7125*time.Millisecond)
		_, expired := next.Predecessor()
		check.Equal(r, "the first had expired", expired, false)

		began := time.Now()
		last, err := r.process("c").Acquire(r.ctx, Request{Name: "x", Duration: second})
		check.OK(r, err)
		check.Equal(r, "the wait is the holder's duration", time.Since(began), 20*second)
		check.Is(r, context.Cause(next.Context()), ErrUnknownLease, "expired")
		dead, _ := last.Predecessor()
		check.Equal(r, "predecessor", fmt.Sprint(dead.Holder, dead.Fence, dead.Fields), "b2 map[f:b's]")
		check.Equal(r, "fence and fields", fmt.Sprint(last.Fence(), last.Fields()), "3 map[]")
	})
}

func TestAWaitEndsWithItsContextAndSaysWhatItWasFor(t *testing.T) {
	run(t, func(r *rig) {
		r.process("a").take("x", time.Hour)
		p := r.process("b")
		wait := func() error {
			ctx, cancel := context.WithTimeout(r.ctx, time.Minute)
			defer cancel()
			_, err := p.Acquire(ctx, Request{Name: "x"})
			check.Is(r, err, context.DeadlineExceeded)
			return err
		}
		err := wait()
		r.only(err, ErrHeld)
		check.Contains(r, err.Error(), `"x", by "a"`)
		p.link.Dead.Store(true)
		r.only(wait(), ErrStore)
		check.Equal(r, "queues", len(p.queues.byName), 0)
	})
}

func TestAWaiterRidesOutAnOutageButNotAMissingTable(t *testing.T) {
	run(t, func(r *rig) {
		r.process("a").take("x", 20*second)
		p := r.process("b")
		time.AfterFunc(second, func() { p.link.Dead.Store(true) })
		time.AfterFunc(time.Minute, func() { p.link.Dead.Store(false) })
		_, err := p.Acquire(r.ctx, Request{Name: "x"})
		check.OK(r, err)
		r.between("granted", r.now(), 60*second, 63*second)

		p.link.Set(func(context.Context, faulty.Call) error { return refresher.ErrTable })
		_, err = p.Acquire(r.ctx, Request{Name: "y"})
		r.only(err, ErrStore)
		check.Is(r, err, refresher.ErrTable)
	})
}

func TestTheWaitersOfOneLandlordReadAsOne(t *testing.T) {
	run(t, func(r *rig) {
		first, p := r.process("a").take("x", time.Hour), r.process("b")
		var waiters sync.WaitGroup
		for range 200 {
			waiters.Go(func() {
				lease, err := p.Acquire(r.ctx, Request{Name: "x"})
				check.OK(r, err)
				check.OK(r, lease.Cancel(r.ctx))
			})
		}
		r.sleep(10 * second)
		check.Equal(r, "about ten reads a second", p.calls.Load() < 120, true)
		check.OK(r, first.Cancel(r.ctx))
		waiters.Wait()
		check.Equal(r, "fence", p.take("x", Any).Fence(), 202)
	})
}

func TestTryingOnceASecondGetsADeadHoldersLeaseAndNeverALiveOne(t *testing.T) {
	for name, c := range map[string]struct {
		caller      func(r *rig, same *process, try int) *process
		least, most time.Duration
	}{
		"one process":             {func(_ *rig, same *process, _ int) *process { return same }, 10 * second, 10 * second},
		"a new process each time": {func(r *rig, _ *process, _ int) *process { return r.process("b").on("host") }, 10 * second, 11 * second},
		"one that lists first": {func(r *rig, _ *process, _ int) *process {
			p := r.process("b").on("host")
			p.listed()
			return p
		}, 10 * second, 11 * second},
		"three hosts in turn":  {func(r *rig, _ *process, n int) *process { return r.process("b").on(fmt.Sprint(n % 3)) }, 10 * second, 13 * second},
		"a new host each time": {func(r *rig, _ *process, n int) *process { return r.process("b").on(fmt.Sprint(n)) }, 30 * second, 31 * second},
		"no clock to share":    {func(r *rig, _ *process, _ int) *process { return r.process("b") }, 30 * second, 31 * second},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(r *rig) {
				lease, same := r.process("a").take("x", 10*second), r.process("b")
				for try := range 60 {
					if try%8 == 0 {
						check.OK(r, lease.Renew(r.ctx, 10*second))
					}
					r.only(c.caller(r, same, try).try("x"), ErrHeld)
					check.Equal(r, "no try has waited", r.now(), time.Duration(try)*second)
					r.sleep(second)
				}
				check.OK(r, lease.Renew(r.ctx, 10*second))
				for try := 60; c.caller(r, same, try).try("x") != nil && try < 200; try++ {
					r.sleep(second)
				}
				r.between("time from the last renewal", r.now()-time.Minute, c.least, c.most)
			})
		})
	}
}

func TestATryThatStaysToWatchEndsWithItsContextAndStaysOnce(t *testing.T) {
	run(t, func(r *rig) {
		r.process("a").take("x", 10*second)
		r.only(r.process("b").try("x"), ErrHeld)
		r.sleep(time.Minute)
		ctx, cancel := context.WithTimeout(r.ctx, second)
		defer cancel()
		p := r.process("c")
		_, err := p.TryAcquire(ctx, Request{Name: "x"})
		r.only(err, ErrHeld)
		check.Is(r, err, context.DeadlineExceeded)
		r.only(p.try("x"), ErrHeld)
		check.Equal(r, "time", r.now(), 61*second)
	})
}

func TestOneClockOfAHostThatJumpsAheadExpiresNothing(t *testing.T) {
	for _, jump := range []struct{ uptime, wall time.Duration }{{time.Hour, 0}, {0, time.Hour}} {
		run(t, func(r *rig) {
			r.process("a").take("x", 10*second)
			r.only(r.process("b").on("host").try("x"), ErrHeld)
			p := r.process("b")
			p.host = func() hostTime { return hostTime{"host", jump.uptime, time.Now().Add(jump.wall)} }
			r.only(p.try("x"), ErrHeld)
		})
	}
}

func TestATakeOfUnknownOutcomeIsRecognisedOrUndone(t *testing.T) {
	run(t, func(r *rig) {
		p := r.process("a")
		p.loseReplies(1)
		check.Equal(r, "fence after a lost reply", p.take("x", Any).Fence(), 1)

		// The caller gives up while the write is under way, and it lands at once or later.
		for _, late := range []bool{false, true} {
			ctx, cancel := context.WithCancel(r.ctx)
			var deliver func() error
			p.link.Set(func(_ context.Context, c faulty.Call) error {
				if !c.Writes() {
					return c.Send()
				}
				if deliver = c.Send; !late {
					check.OK(r, deliver())
				}
				p.heal()
				cancel()
				return faulty.ErrInjected
			})
			_, err := p.TryAcquire(ctx, Request{Name: fmt.Sprint(late), Duration: time.Hour})
			check.Equal(r, "error", err, context.Canceled)
			check.Is(r, deliver(), refresher.ErrConflict)
			check.OK(r, r.process("b").try(fmt.Sprint(late)))
		}
	})
}

func TestUndoingATakeDoesNotReviveTheDeadHolder(t *testing.T) {
	run(t, func(r *rig) {
		r.process("a").take("x", time.Hour)
		p := r.process("b")
		p.listed()
		r.sleep(time.Hour)
		p.loseReplies(4)
		r.only(p.try("x"), ErrStore)
		began := time.Now()
		lease, err := r.process("c").Acquire(r.ctx, Request{Name: "x"})
		check.OK(r, err)
		dead, _ := lease.Predecessor()
		check.Equal(r, "wait and predecessor", fmt.Sprint(time.Since(began), dead.Holder), "1sa")
	})
}

func TestAGrantThatArrivesAfterItsExpirationIsNotReturned(t *testing.T) {
	run(t, func(r *rig) {
		p := r.process("a")
		p.link.Set(func(_ context.Context, c faulty.Call) error {
			if c.Op == faulty.Create {
				defer time.Sleep(9 * second)
			}
			return c.Send()
		})
		r.only(p.try("x"), ErrStore)
		check.OK(r, r.process("b").try("x"))
	})
}

func TestOldSightingsAreForgotten(t *testing.T) {
	run(t, func(r *rig) {
		var m memory
		for i := range 20_000 {
			m.recall(tenancy.Sight(refresher.Lease{Key: fmt.Sprint(i), Owner: "o"}))
			time.Sleep(second)
		}
		check.Equal(r, "bounded", len(m.byName) <= 2*manySightings, true)
		check.Equal(r, "a recent one is kept", m.firstLook("19500"), true)
	})
}
