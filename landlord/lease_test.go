package landlord

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/refresher"
)

func denyRenewals(deny *bool) Policy {
	return func(request Request, renewal bool) (time.Duration, error) {
		if renewal && *deny {
			return 0, errors.New("not now")
		}
		return request.Duration, nil
	}
}

func TestExpirationCountsFromTheRequest(t *testing.T) {
	run(t, func(r *rig) {
		p := r.process("a")
		p.link.Set(func(ctx context.Context, c faulty.Call) error {
			if c.Writes() {
				defer pace.Sleep(ctx, 2*second)
			}
			return c.Send()
		})
		lease := p.take("x", 10*second)
		check.Equal(r, "after the grant", lease.Expiration().Sub(r.began), 9*second)
		check.OK(r, lease.Renew(r.ctx, 10*second))
		check.Equal(r, "after the renewal", lease.Expiration().Sub(r.began), 11*second)
		<-lease.Context().Done()
		check.Equal(r, "end of the context", r.now(), 11*second)
		r.only(lease.Err(), ErrUnknownLease)
	})
}

func TestRenewingReplacesTheTimeLeft(t *testing.T) {
	run(t, func(r *rig) {
		lease := r.process("a").take("x", 10*second)
		check.OK(r, lease.Renew(r.ctx, 60*second))
		check.Equal(r, "longer", time.Until(lease.Expiration()), 54*second)
		check.OK(r, lease.Renew(r.ctx, 20*second))
		check.Equal(r, "shorter", time.Until(lease.Expiration()), 18*second)
		_, err := r.process("b").Acquire(r.ctx, Request{Name: "x"})
		check.OK(r, err)
		check.Equal(r, "taken", r.now(), 20*second)
	})
}

func TestARenewalWithoutAReplyCanOnlyShorten(t *testing.T) {
	run(t, func(r *rig) {
		p := r.process("a")
		lease := p.take("x", 100*second)
		p.loseReplies(100)
		r.only(lease.Renew(r.ctx, time.Hour), ErrStore)
		check.Equal(r, "after a longer one", lease.Expiration().Sub(r.began), 90*second)
		sent := time.Now()
		r.only(lease.Renew(r.ctx, 10*second), ErrStore)
		check.Equal(r, "after a shorter one", lease.Expiration().Sub(sent), 9*second)
		p.heal()
		check.OK(r, lease.Renew(r.ctx, 20*second))
		check.Equal(r, "after one that is answered", time.Until(lease.Expiration()), 18*second)
	})
}

func TestADeniedRenewalLeavesTheLeaseAsItWas(t *testing.T) {
	run(t, func(r *rig) {
		p := r.process("a", denyRenewals(new(true)))
		lease := p.take("x", 10*second)
		p.calls.Store(0)
		r.only(lease.Renew(r.ctx, second), ErrDenied)
		check.Is(r, lease.Renew(r.ctx, -second), refresher.ErrInvalid)
		check.Equal(r, "time left and calls", fmt.Sprint(time.Until(lease.Expiration()), p.calls.Load(), lease.Err()), "9s 0 <nil>")
	})
}

func TestALeaseThatHasEndedIsUnknown(t *testing.T) {
	for how, end := range map[string]func(*rig, *Lease){
		"expired":  func(r *rig, _ *Lease) { r.sleep(9 * second) },
		"gave it":  func(r *rig, l *Lease) { check.OK(r, l.Cancel(r.ctx)) },
		"was take": func(r *rig, _ *Lease) { r.steal("x") },
	} {
		for _, use := range []func(*rig, *Lease) error{
			func(r *rig, l *Lease) error { return l.Renew(r.ctx, Any) },
			func(r *rig, l *Lease) error { return l.SetFields(r.ctx, nil) },
			func(r *rig, l *Lease) error { return l.Cancel(r.ctx) },
		} {
			run(t, func(r *rig) {
				lease := r.process("a").take("x", Any)
				end(r, lease)
				err := use(r, lease)
				r.only(err, ErrUnknownLease)
				check.Contains(r, err.Error(), how)
				r.only(use(r, lease), ErrUnknownLease)
				r.only(context.Cause(lease.Context()), ErrUnknownLease)
			})
		}
	}
}

func TestCancelEndsTheContextFirstAndCanBeRepeatedAfterAFailure(t *testing.T) {
	run(t, func(r *rig) {
		p, other := r.process("a"), r.process("b")
		lease := p.take("x", time.Hour)
		p.link.Set(func(context.Context, faulty.Call) error {
			check.Is(r, lease.Context().Err(), context.Canceled)
			return faulty.ErrInjected
		})
		r.only(lease.Cancel(r.ctx), ErrStore)
		r.only(other.try("x"), ErrHeld)
		p.heal()
		check.OK(r, lease.Cancel(r.ctx))
		check.OK(r, other.try("x"))
		r.only(lease.Cancel(r.ctx), ErrUnknownLease)
	})
}

func TestACancelWhoseReplyIsLostSucceedsAndSparesTheNextHolder(t *testing.T) {
	run(t, func(r *rig) {
		p := r.process("a")
		lease := p.take("x", Any)
		var next *Lease
		p.link.Set(func(_ context.Context, c faulty.Call) error {
			check.OK(r, c.Send())
			next = r.process("b").take("x", Any)
			p.heal()
			return faulty.ErrInjected
		})
		check.OK(r, lease.Cancel(r.ctx))
		check.OK(r, next.Renew(r.ctx, Any))
	})
}

func TestFieldsAreForAnyoneToReadWhileTheLeaseIsHeld(t *testing.T) {
	run(t, func(r *rig) {
		fields, reader := map[string]string{"address": "a:80"}, r.process("b")
		lease, err := r.process("a").TryAcquire(r.ctx, Request{Name: "x", Fields: fields})
		check.OK(r, err)
		fields["address"], lease.Fields()["address"] = "changed", "changed"
		info, err := reader.Lookup(r.ctx, "x")
		check.OK(r, err)
		check.Equal(r, "info", info, Info{
			Name: "x", Holder: "a", Fence: 1, Fields: map[string]string{"address": "a:80"}, Duration: 10 * second, RenewedAt: r.began.UTC(),
		})

		r.sleep(second)
		check.Is(r, lease.SetFields(r.ctx, map[string]string{"f": strings.Repeat("x", 1<<16)}), refresher.ErrInvalid)
		check.OK(r, lease.SetFields(r.ctx, map[string]string{"address": "a:81"}))
		check.Equal(r, "time left", time.Until(lease.Expiration()), 8*second)
		check.OK(r, lease.Renew(r.ctx, Any))
		infos, err := reader.List(r.ctx)
		check.OK(r, err)
		check.Equal(r, "address and time", fmt.Sprint(infos[0].Fields, infos[0].RenewedAt.Sub(r.began)), "map[address:a:81] 1s")

		check.OK(r, lease.Cancel(r.ctx))
		_, err = reader.Lookup(r.ctx, "x")
		r.only(err, ErrUnknownLease)
	})
}

func TestAMapDropsAndReportsEachFailure(t *testing.T) {
	run(t, func(r *rig) {
		p := r.process("a", func(request Request, renewal bool) (time.Duration, error) {
			if renewal && request.Name == "denied" {
				return 0, errors.New("not now")
			}
			return request.Duration, nil
		})
		leases, m := map[string]*Lease{}, Map{}
		for i, name := range []string{"one", "two", "denied", "taken", "cut off", "cancelled"} {
			leases[name] = p.take(name, 5*second)
			m[leases[name]] = time.Duration(i+1) * 10 * second
		}
		r.steal("taken")
		p.link.Set(faulty.FailIf(faulty.ErrInjected, func(c faulty.Call) bool { return c.Key == "cut off" }))
		err := m.Renew(r.ctx)
		failed, _ := errors.AsType[MapError](err)
		check.Equal(r, "kept and failed", fmt.Sprint(len(m), len(failed)), "3 3")
		for name, want := range map[string]error{"denied": ErrDenied, "taken": ErrUnknownLease, "cut off": ErrStore} {
			r.only(failed[leases[name]], want)
			check.Is(r, err, want, name)
		}
		check.Equal(r, "granted", fmt.Sprint(leases["one"].Granted(), leases["two"].Granted()), "10s 20s")

		check.OK(r, leases["cancelled"].Cancel(r.ctx))
		r.only(m.Cancel(r.ctx), ErrUnknownLease)
		check.Equal(r, "kept", len(m), 2)
		check.OK(r, errors.Join(r.process("b").try("one"), r.process("b").try("two"), Map{}.Renew(r.ctx)))
	})
}
