package sim

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/landlord"
	"github.com/shardlease/shardlease/refresher"
)

var locksReached = marks{counts: map[string]int{
	"a lease was granted": 0, "an expired lease was taken": 0, "a lease was resumed": 0, "a resume was refused": 0,
	"a lease was reaped": 0, "a manager lost a lease": 0, "a shorter renewal had no answer": 0,
}}

// A contest is 32 contenders for one lock.
type contest struct {
	*timedSim
	tickets chan *handedOver

	// Guarded by mu.
	stored  refresher.Lease
	holders []context.Context // since the owner last changed
	fence   int64             // the highest that was given out while valid
}

type handedOver struct {
	ticket  []byte
	fence   int64
	resumed atomic.Bool
}

const lock = "lock"

func TestLandlordSimulation(t *testing.T) {
	simulateTimed(t, &locksReached, func(s *timedSim) {
		c := &contest{timedSim: s, tickets: make(chan *handedOver, 3)}
		s.landed = c.landed
		ctx, stop := context.WithCancel(context.Background())
		var contenders sync.WaitGroup
		var grantors []*landlord.Landlord
		for range 32 {
			h := s.addHost()
			grantor, err := landlord.New(landlord.Config{Store: h.store, Logger: zap.NewNop()})
			check.OK(s.T, err)
			grantors = append(grantors, grantor)
			contenders.Go(func() {
				for pace.Sleep(ctx, s.chance.between(0, 2*s.d)) {
					c.contend(ctx, h, grantor)
				}
			})
		}
		s.disturb(20 * s.d)
		stop()
		contenders.Wait()

		// Whatever was left behind, everyone now has a turn.
		ctx, stop = context.WithTimeout(context.Background(), 8*s.d)
		defer stop()
		for _, grantor := range grantors {
			contenders.Go(func() {
				lease, err := grantor.Acquire(ctx, landlord.Request{Name: lock})
				if err != nil {
					s.T.Errorf("nothing stuck: %v", err)
					return
				}
				c.granted(lease)
				check.OK(s.T, lease.Cancel(context.Background()))
			})
		}
		contenders.Wait()
	})
}

func (c *contest) landed(old, next refresher.Lease) {
	if c.stored = next; old.Owner == next.Owner {
		return
	}
	for _, holder := range c.holders {
		if holder.Err() == nil {
			c.T.Errorf("one holder: the lock passes on at counter %d while fence %d is live", next.Counter, old.Timed.Fence)
		}
	}
	c.holders = nil
}

// holds records a holder, unless its lease ended before it could begin.
func (c *contest) holds(ctx context.Context, over error, fence int64, isNew bool) {
	if over != nil {
		return
	}
	if c.stored.Owner == "" || c.stored.Timed.Fence != fence || len(c.holders) > 0 {
		c.T.Errorf("one holder: fence %d is live beside %d others, and the row has %+v", fence, len(c.holders), c.stored.Timed)
	}
	if fence < c.fence || isNew && fence == c.fence {
		c.T.Errorf("rising fence: %d follows %d", fence, c.fence)
	}
	c.holders, c.fence = append(c.holders, ctx), fence
}

func (c *contest) granted(lease *landlord.Lease) {
	locksReached.mark("a lease was granted")
	if _, expired := lease.Predecessor(); expired {
		locksReached.mark("an expired lease was taken")
	}
	c.locked(func() { c.holds(lease.Context(), lease.Err(), lease.Fence(), true) })
}

func (c *contest) duration(h *host) time.Duration { return h.local(pick(c.chance, c.d/2, c.d, 2*c.d)) }

func (c *contest) contend(ctx context.Context, h *host, grantor *landlord.Landlord) {
	wait, cancel := context.WithTimeout(ctx, c.chance.between(0, c.d))
	defer cancel()
	select {
	case t := <-c.tickets:
		c.resume(ctx, h, grantor, t)
		return
	default:
	}
	if c.chance.odds(0.2) {
		c.reap(ctx, grantor)
		return
	}
	acquire := pick(c.chance, grantor.Acquire, grantor.TryAcquire, grantor.TryAcquire)
	lease, err := acquire(wait, landlord.Request{Name: lock, Duration: c.duration(h)})
	if err == nil {
		c.granted(lease)
		c.use(ctx, h, lease)
	} else if !errors.Is(err, landlord.ErrHeld) && !errors.Is(err, landlord.ErrStore) && ctx.Err() == nil {
		c.T.Errorf("three errors: %v", err)
	}
}

func (c *contest) use(ctx context.Context, h *host, lease *landlord.Lease) {
	manager := landlord.Manager{Lost: func(*landlord.Lease, error) { locksReached.mark("a manager lost a lease") }}
	defer manager.Close()
	if c.chance.odds(0.5) {
		manager.RenewFor(lease, landlord.Forever)
	}
	if c.chance.odds(0.25) {
		o := outage{Reads: true, Writes: true, Holds: c.chance.odds(0.5), until: time.Now().Add(2 * c.d)}
		h.change(func(state *condition) { state.outage = o })
		pace.Sleep(ctx, pick(c.chance, 0, 0, 2*c.d))
	}
	for c.chance.odds(0.6) && pace.Sleep(ctx, c.chance.between(0, c.d/2)) {
		d, before := c.duration(h), lease.Expiration()
		// Its patience ends at any moment, so that a request may be left under way.
		call, cancel := context.WithTimeout(ctx, c.chance.between(0, c.d/2))
		if err := lease.Renew(call, d); errors.Is(err, landlord.ErrStore) && lease.Expiration().Before(before) {
			locksReached.mark("a shorter renewal had no answer")
		}
		cancel()
	}
	switch c.chance.intN(4) {
	case 0: // it crashes
	case 1:
		ticket, err := pick(c.chance, lease.Detach, lease.DetachAbsolute)()
		for t := (&handedOver{ticket: ticket, fence: lease.Fence()}); err == nil; {
			select {
			case c.tickets <- t:
			default:
				return
			}
		}
	default:
		_ = lease.Cancel(ctx) // if it fails, the lease expires
	}
}

func (c *contest) resume(ctx context.Context, h *host, grantor *landlord.Landlord, t *handedOver) {
	lease, err := grantor.Resume(ctx, t.ticket)
	if errors.Is(err, landlord.ErrUnknownLease) {
		locksReached.mark("a resume was refused")
	}
	if err != nil {
		return
	}
	locksReached.mark("a lease was resumed")
	if t.resumed.Swap(true) || lease.Fence() != t.fence {
		c.T.Errorf("one resume: %s is resumed again, or with fence %d", t.ticket, lease.Fence())
	}
	c.locked(func() { c.holds(lease.Context(), lease.Err(), lease.Fence(), false) })
	c.use(ctx, h, lease)
}

func (c *contest) reap(ctx context.Context, grantor *landlord.Landlord) {
	n, _ := grantor.Reap(ctx, func(ctx context.Context, info landlord.Info) error { // the store may fail
		c.locked(func() { c.holds(ctx, ctx.Err(), info.Fence, false) })
		pace.Sleep(ctx, c.chance.between(0, c.d))
		return nil
	})
	if n > 0 {
		locksReached.mark("a lease was reaped")
	}
}
