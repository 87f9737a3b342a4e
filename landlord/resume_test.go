package landlord

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/refresher"
)

func (r *rig) detached(lease *Lease) []byte {
	ticket, err := lease.Detach()
	check.OK(r, err)
	return ticket
}

func TestAResumedLeaseHasTheTimeThatWasCarried(t *testing.T) {
	for _, c := range []struct {
		detach      func(*Lease) ([]byte, error)
		delay, left time.Duration
	}{
		{(*Lease).Detach, 45 * second, 90 * second},
		{(*Lease).DetachAbsolute, 45 * second, 45 * second},
		{(*Lease).DetachAbsolute, time.Hour, 900 * time.Millisecond}, // the time is only advice
	} {
		run(t, func(r *rig) {
			lease, err := r.process("a").TryAcquire(r.ctx, Request{Name: "x", Duration: 100 * second, Fields: map[string]string{"f": "v"}})
			check.OK(r, err)
			ticket, err := c.detach(lease)
			check.OK(r, err)
			r.only(context.Cause(lease.Context()), ErrUnknownLease)
			_, err = c.detach(lease)
			r.only(err, ErrUnknownLease)
			r.only(lease.Cancel(r.ctx), ErrUnknownLease)
			r.only(r.process("c").try("x"), ErrHeld)

			r.sleep(c.delay)
			resumed, err := r.process("b").Resume(r.ctx, ticket)
			check.OK(r, err)
			check.Equal(r, "time left", time.Until(resumed.Expiration()), c.left)
			check.Equal(r, "lease", fmt.Sprint(resumed.Name(), resumed.Fence(), resumed.Fields()), "x1 map[f:v]")
		})
	}
}

func TestOnlyOneResumeSucceeds(t *testing.T) {
	run(t, func(r *rig) {
		ticket := r.detached(r.process("a").take("x", Any))
		var resumed atomic.Int64
		var racers sync.WaitGroup
		for range 32 {
			p := r.process("b")
			p.link.Set(func(_ context.Context, c faulty.Call) error {
				time.Sleep(time.Millisecond) // all read before any writes
				return c.Send()
			})
			racers.Go(func() {
				if _, err := p.Resume(r.ctx, ticket); err == nil {
					resumed.Add(1)
				} else {
					r.only(err, ErrUnknownLease)
				}
			})
		}
		racers.Wait()
		check.Equal(r, "resumed", resumed.Load(), 1)
	})
}

func TestResumingIsARenewalUnderThePolicy(t *testing.T) {
	run(t, func(r *rig) {
		ticket := r.detached(r.process("a").take("x", time.Minute))
		_, err := r.process("b", denyRenewals(new(true))).Resume(r.ctx, ticket)
		r.only(err, ErrDenied)

		// A failure of the store uses up the ticket no more than a denial does.
		p := r.process("b", Limit(second, 2*second))
		p.loseReplies(4)
		_, err = p.Resume(r.ctx, ticket)
		r.only(err, ErrStore)
		lease, err := p.Resume(r.ctx, ticket)
		check.OK(r, err)
		check.Equal(r, "granted", lease.Granted(), 2*second)

		ticket = r.detached(lease)
		_, err = r.process("c").Acquire(r.ctx, Request{Name: "x"})
		check.OK(r, err)
		_, err = p.Resume(r.ctx, ticket)
		r.only(err, ErrUnknownLease)
	})
}

func TestALateRenewalOfTheDetachedCopyDoesNotSpoilTheResume(t *testing.T) {
	run(t, func(r *rig) {
		a, b := r.process("a"), r.process("b")
		lease := a.take("x", time.Minute)
		var late func() error
		a.link.Set(func(_ context.Context, c faulty.Call) error {
			late = c.Send
			return faulty.ErrInjected
		})
		r.only(lease.Renew(r.ctx, time.Minute), ErrStore)
		b.link.Set(func(_ context.Context, c faulty.Call) error {
			if c.Writes() {
				check.OK(r, late())
				b.heal()
			}
			return c.Send()
		})
		_, err := b.Resume(r.ctx, r.detached(lease))
		check.OK(r, err)
	})
}

func TestABadTicketIsRefused(t *testing.T) {
	run(t, func(r *rig) {
		for ticket, words := range map[string]string{
			``:             "JSON",
			`{"format":2}`: "format 2",
			`{"format":1,"group":"default","name":"x"}`:                        "no owner",
			`{"format":1,"group":"other","name":"x","owner":"o"}`:              `group "other"`,
			`{"format":1,"group":"default","owner":"o"}`:                       "resource name",
			`{"format":1,"group":"default","name":"x","owner":"o","asked":-1}`: "duration",
		} {
			_, err := r.process("a").Resume(r.ctx, []byte(ticket))
			check.Is(r, err, refresher.ErrInvalid, words)
		}
	})
}
