package sim

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/refresher"
)

// faultMix holds the chance of each fault, for each request or batch.
type faultMix struct {
	Throttle, Drop, LostReply, Delay, Duplicate, Stale float64
	Slow, Stuck, Panic                                 float64
}

// drawMix leaves each fault out half the time, since one fault can hide another.
func drawMix(d *dice) faultMix {
	draw := func(scale float64) float64 { return scale * pick(d, 0, 0, 0, 0.1, 0.3, 1) }
	return faultMix{
		Throttle: draw(0.3), Drop: draw(0.1), LostReply: draw(0.3), Delay: draw(0.2), Duplicate: draw(0.2), Stale: draw(0.6),
		Slow: draw(0.1), Stuck: draw(0.02), Panic: draw(0.05),
	}
}

type network struct {
	faulty   atomic.Bool // the mix applies
	closed   chan struct{}
	inFlight sync.WaitGroup
}

// A condition is what is wrong with one worker.
type condition struct {
	outage      outage
	frozenUntil time.Time
	handlersErr error
	listings    map[refresher.Kind]refresher.Listing // the previous ones, to serve as stale
}

// An outage fails some of a worker's calls.
type outage struct {
	Reads, Writes bool
	Only          refresher.Kind // as if that were a table of its own
	Hangs         bool
	Holds         bool // writes are delivered when it is over, in any order
	until         time.Time
}

func (o outage) hits(c faulty.Call) bool {
	return time.Now().Before(o.until) && c.Op != faulty.Open && (o.Only == "" || o.Only == c.Space.Kind) &&
		(o.Writes && c.Writes() || o.Reads && !c.Writes())
}

func (n *node) change(change func(*condition)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change(&n.condition)
}

func (n *node) now() (c condition) {
	n.change(func(current *condition) { c = *current })
	return c
}

// thaw waits out a freeze, deaf to any context.
func (n *node) thaw() {
	for wait := time.Until(n.now().frozenUntil); wait > 0; wait = time.Until(n.now().frozenUntil) {
		reached.mark("a call was frozen")
		time.Sleep(wait)
	}
}

// A call that hangs fails after this long, unless its caller has given up by then.
const storeTimeout = 5 * time.Second

func (s *sim) hook(n *node) faulty.Hook {
	return func(ctx context.Context, c faulty.Call) error {
		n.thaw()
		defer n.thaw()
		send := s.ledger.recording(c)
		if o := n.now().outage; o.hits(c) {
			if o.Holds && c.Writes() {
				s.later(time.Until(o.until)+s.chance.between(-s.d/10, s.d/10), func() {
					if send() == nil {
						reached.mark("a write landed after its time-out")
					}
				})
			}
			return fail(ctx, o.Hangs)
		}
		if !s.network.faulty.Load() || c.Op == faulty.Open {
			return send()
		}
		switch {
		case s.chance.odds(s.mix.Throttle):
			return refresher.ErrThrottled
		case s.chance.odds(s.mix.Drop):
			return fail(ctx, true)
		case c.Writes():
			return s.write(ctx, send)
		case s.chance.odds(s.mix.Delay) && !pace.Sleep(ctx, s.chance.between(0, s.d/5)):
			return fail(ctx, false)
		case c.Op == faulty.List:
			return s.list(ctx, n, c)
		}
		return send()
	}
}

func fail(ctx context.Context, hangs bool) error {
	if hangs {
		pace.Sleep(ctx, storeTimeout)
	}
	return faulty.ErrInjected
}

func (s *sim) write(ctx context.Context, send func() error) error {
	if s.chance.odds(s.mix.Duplicate) {
		s.later(s.chance.between(0, 3*s.d), func() {
			reached.mark("a duplicate was delivered")
			_ = send()
		})
	}
	switch {
	case s.chance.odds(s.mix.LostReply):
		if send() == nil {
			reached.mark("a write landed and its reply was lost")
		}
		return fail(ctx, s.chance.odds(0.5))
	case s.chance.odds(s.mix.Delay):
		reply := make(chan error, 1)
		s.later(s.chance.between(0, pick(s.chance, s.d/10, s.d/2, 4*s.d)), func() { reply <- send() })
		select {
		case err := <-reply:
			return err
		case <-ctx.Done():
			return faulty.ErrInjected
		}
	}
	return send()
}

func (s *sim) later(delay time.Duration, deliver func()) {
	s.network.inFlight.Go(func() {
		pace.Until(context.Background(), s.network.closed, delay)
		deliver()
	})
}

// list is as bad as DynamoDB allows: an eventual listing may be old and lack
// rows, and a consistent one may show some rows as they were a moment earlier.
func (s *sim) list(ctx context.Context, n *node, c faulty.Call) error {
	if err := c.Send(); err != nil {
		return err
	}
	first := clone(*c.Listing)
	previous, cached := first, false
	n.change(func(state *condition) {
		if state.listings == nil {
			state.listings = map[refresher.Kind]refresher.Listing{}
		}
		previous, cached = state.listings[c.Space.Kind]
		state.listings[c.Space.Kind] = first
	})
	if !s.chance.odds(s.mix.Stale) {
		return nil
	}
	if c.Freshness == refresher.Eventual {
		if cached {
			reached.mark("a listing was stale")
			c.Listing.Leases = slices.DeleteFunc(clone(previous).Leases, func(refresher.Lease) bool { return s.chance.odds(0.1) })
		}
		return nil
	}
	if !pace.Sleep(ctx, s.chance.between(0, s.d/10)) {
		return fail(ctx, false)
	}
	reached.mark("a listing was torn")
	err := c.Send()
	half := uint32(s.chance.intN(2))
	early := func(l refresher.Lease) bool { return refresher.KeyDigest(l.Key)>>31 == half }
	c.Listing.Leases = append(slices.DeleteFunc(c.Listing.Leases, early),
		slices.DeleteFunc(clone(first).Leases, func(l refresher.Lease) bool { return !early(l) })...)
	return err
}

func clone(listing refresher.Listing) (copied refresher.Listing) {
	for _, lease := range listing.Leases {
		copied.Leases = append(copied.Leases, lease.Clone())
	}
	return copied
}

// drifting gives a worker a clock that runs at its own rate. All share one fake
// clock, so the worker is given its durations divided by the rate, and they are
// converted on the way to and from the store.
type drifting struct {
	refresher.Store
	rate float64
}

func scaled(lease refresher.Lease, factor float64) refresher.Lease {
	if lease.Worker != nil {
		lease.Worker = new(*lease.Worker)
		lease.Worker.Duration = time.Duration(float64(lease.Worker.Duration) * factor)
	}
	if lease.Timed != nil {
		lease.Timed = new(*lease.Timed)
		lease.Timed.Duration = time.Duration(float64(lease.Timed.Duration) * factor)
	}
	return lease
}

func (d drifting) Get(ctx context.Context, space refresher.Space, key string) (refresher.Lease, error) {
	lease, err := d.Store.Get(ctx, space, key)
	return scaled(lease, 1/d.rate), err
}

func (d drifting) List(ctx context.Context, space refresher.Space, freshness refresher.Freshness) (refresher.Listing, error) {
	listing, err := d.Store.List(ctx, space, freshness)
	for i, lease := range listing.Leases {
		listing.Leases[i] = scaled(lease, 1/d.rate)
	}
	return listing, err
}

func (d drifting) Create(ctx context.Context, space refresher.Space, lease refresher.Lease) error {
	return d.Store.Create(ctx, space, scaled(lease, d.rate))
}

func (d drifting) Swap(ctx context.Context, space refresher.Space, old, next refresher.Lease) error {
	return d.Store.Swap(ctx, space, old, scaled(next, d.rate))
}

func (o outage) String() string {
	return fmt.Sprintf("reads %v, writes %v, only %q, hanging %v, holding %v, for %v", o.Reads, o.Writes, o.Only, o.Hangs, o.Holds, time.Until(o.until))
}
