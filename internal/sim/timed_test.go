package sim

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/internal/testkit/fleet"
	"github.com/shardlease/shardlease/refresher"
)

// A timedSim is a run with timed leases or machine ids, over the same network as any other.
type timedSim struct {
	*sim
	// landed sees each write that lands, before any other can.
	landed func(old, next refresher.Lease)
	mu     sync.Mutex // held for that, and for the test's own records
	hosts  []*host
}

// A host has its own faults, and a clock that runs up to 4% fast or slow.
type host struct {
	node
	store *faulty.Store
	rate  float64
}

// simulateTimed runs one seed for each ten of the main simulation's.
func simulateTimed(t *testing.T, expected *marks, test func(*timedSim)) {
	for seed := *firstSeed; seed < *firstSeed+(*runs+9)/10; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			fleet.Run(t, 0, func(f *fleet.Fleet) {
				s := &timedSim{sim: newSim(f, seed)}
				s.d = 3 * time.Second
				defer s.shutDown()
				test(s)
			})
		})
	}
	fmt.Printf("%s reached:%v\n", t.Name(), expected)
	if *runs >= 100 && !t.Failed() {
		expected.require(t)
	}
}

func (s *timedSim) addHost() *host {
	served := &faulty.Store{Inner: s.Store}
	served.Set(func(_ context.Context, c faulty.Call) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		err := c.Send()
		if err == nil && c.Writes() && c.Next.Timed != nil {
			s.landed(c.Old, c.Next)
		}
		return err
	})
	h := &host{store: &faulty.Store{}, rate: 0.96 + 0.01*float64(s.script.intN(9))}
	h.store.Inner = drifting{served, h.rate}
	network := s.hook(&h.node)
	h.store.Set(func(ctx context.Context, c faulty.Call) error {
		time.Sleep(s.Latency())
		return network(ctx, c)
	})
	s.hosts = append(s.hosts, h)
	return h
}

// local returns what a duration on the host's clock comes to.
func (h *host) local(d time.Duration) time.Duration { return time.Duration(float64(d) / h.rate) }

// disturb freezes hosts and cuts them off, or does one of the other things, for a while.
func (s *timedSim) disturb(length time.Duration, others ...func()) {
	s.network.faulty.Store(true)
	freeze := func() {
		until := time.Now().Add(s.script.between(0, 3*s.d))
		pick(s.script, s.hosts...).change(func(c *condition) { c.frozenUntil = until })
	}
	cutOff := func() {
		o := s.drawOutage("")
		victims := s.hosts
		if s.script.odds(0.85) {
			victims = []*host{pick(s.script, s.hosts...)}
		}
		for _, h := range victims {
			h.change(func(c *condition) { c.outage = o })
		}
	}
	for end := time.Now().Add(length); time.Now().Before(end); {
		time.Sleep(s.script.between(0, s.d))
		pick(s.script, append(others, freeze, cutOff)...)()
	}
	s.network.faulty.Store(false)
	time.Sleep(4 * s.d) // for the last of it to pass
}

func (s *timedSim) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}
