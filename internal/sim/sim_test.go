package sim

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/internal/testkit/fleet"
	"github.com/shardlease/shardlease/renewer"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	runs      = flag.Uint64("runs", 100, "how many seeds to run")
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(800) // the heap is small, and most of it is garbage
	goleak.VerifyTestMain(m)
}

func TestSimulation(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*runs; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { simulate(t, seed) })
	}
	fmt.Printf("%d runs reached:%v\n", *runs, &reached)
	if *runs >= 100 && !t.Failed() {
		reached.require(t)
	}
}

// A sim is one run. The seed fixes its settings and its script of events.
type sim struct {
	*fleet.Fleet
	script *dice // for the script alone, so that it is the same each time
	chance *dice // for each request and each batch

	d       time.Duration
	unequal bool // workers have weights and maximums
	pooled  bool // workers have one of two sets of prefixes, which both cover every key
	large   bool // above two workers, only the leader lists
	// shardLike keys never return, and go only once they are finished. They are in a KCL table.
	shardLike bool
	mix       faultMix

	// live is touched by the script alone.
	live   []*node
	joined int

	network  network
	ledger   *ledger
	work     work
	operator *operator
}

// A node is a worker, and what is wrong with it.
type node struct {
	*fleet.Worker
	prefixes []string // those that it began with, in a run with pools

	mu sync.Mutex
	condition
}

func simulate(t *testing.T, seed uint64) {
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("to try it again: go test ./internal/sim -run TestSimulation -count 20 -seed %d -runs 1", seed)
		}
	})
	var history *ledger
	fleet.Run(t, 0, func(f *fleet.Fleet) {
		s := newSim(f, seed)
		history = s.ledger
		defer s.shutDown()
		s.chaos()
		s.limp()
		s.converge()
		s.plannedChanges()
	})
	history.checkLinearizable(t)
}

func newSim(f *fleet.Fleet, seed uint64) *sim {
	s := &sim{Fleet: f, script: newDice(seed, 1), chance: newDice(seed, 2)}
	s.d = pick(s.script, 3*time.Second, 10*time.Second)
	s.unequal = s.script.odds(0.25)
	s.operator = &operator{sim: s, dice: newDice(seed, 3)}
	s.pooled = !s.unequal && seed%5 == 0
	s.large = seed%3 == 0
	s.shardLike = !s.unequal && seed%4 == 1 // weights have no effect beside KCL
	if s.large {
		f.Limits.Workers = 2
	}
	s.mix = drawMix(s.script)
	s.ledger = newLedger(f)
	s.work = work{handled: map[string]int{}, ends: map[string]int{}, parents: map[string][]string{}, healed: make(chan struct{})}
	s.network.closed = make(chan struct{})
	f.Options = coordinator.Options{
		Renewal:        pick(s.script, renewer.PerWorker, renewer.PerLease),
		HandoffTimeout: 2 * s.d, BalanceByLoad: s.script.odds(0.1),
	}
	f.Latency = func() time.Duration { return s.chance.between(2500*time.Microsecond, 5*time.Millisecond) }
	f.Served = func(by *fleet.Worker, c faulty.Call, err error) {
		if err == nil && c.Writes() {
			s.ledger.served(by, c)
			s.operator.served(by, c)
		}
	}
	f.Note("seed %d: D %v, per lease %v, by load %v, unequal %v, pooled %v, large %v, shard-like %v, %+.2v",
		seed, s.d, f.Options.Renewal == renewer.PerLease, f.Options.BalanceByLoad, s.unequal, s.pooled, s.large, s.shardLike, s.mix)
	return s
}

func (s *sim) start(id string, exclusive bool) *node {
	n := &node{}
	s.joined++
	if id == "" {
		// Ids sort at random, so that a joiner is sometimes the new leader.
		id = fmt.Sprintf("%c%d", 'a'+s.script.intN(26), s.joined)
	}
	// This worker's clock runs up to 4% fast or slow.
	rate := 0.96 + 0.01*float64(s.script.intN(9))
	weight, limit := 1+s.script.intN(3), pick(s.script, 0, 0, 3, 8)
	s.Start(id, func(w *fleet.Worker, cfg *coordinator.Config) {
		n.Worker = w
		w.Store.Set(s.hook(n))
		cfg.Store = drifting{cfg.Store, rate}
		cfg.LeaseDuration = time.Duration(float64(s.d) / rate)
		cfg.Exclusive, cfg.Handler = exclusive, s.handler(n)
		if s.unequal {
			cfg.Weight, cfg.MaxLeases = weight, limit
		}
		if s.pooled {
			n.prefixes = []string{"k", "unused"}[:1+s.joined%2]
			cfg.KeyPrefixes, cfg.Discover = n.prefixes, s.discover
		}
		if s.shardLike {
			cfg.Store, cfg.Forget = kclTable{cfg.Store}, s.forget
		}
	})
	s.live = append(s.live, n)
	return n
}

func (s *sim) discover(_ context.Context, prefix string) ([]coordinator.Spec, error) {
	if prefix == "k" {
		return s.Specs(), nil
	}
	return nil, nil
}

// remove takes a worker, chosen by the script, out of those that are meant to stay.
func (s *sim) remove() *node {
	i := s.script.intN(len(s.live))
	n := s.live[i]
	s.live = slices.Delete(s.live, i, i+1)
	return n
}

func (s *sim) shutDown() {
	s.heal()
	s.operator.finish()
	for _, w := range s.Workers() {
		w.Drain()
	}
	for _, w := range s.Workers() {
		s.Await(w.Name+" stopping", 4*s.d+30*time.Second, w.Stopped)
	}
	close(s.network.closed)
	s.network.inFlight.Wait()
}

// dice is a seeded source of chance that goroutines can share.
type dice struct {
	mu     sync.Mutex
	random *rand.Rand
}

func newDice(seed, stream uint64) *dice { return &dice{random: rand.New(rand.NewPCG(seed, stream))} }

func (d *dice) intN(n int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.random.IntN(n)
}

func (d *dice) odds(p float64) bool { return p > 0 && float64(d.intN(10_000)) < p*10_000 }

func (d *dice) between(least, most time.Duration) time.Duration {
	return least + time.Duration(d.intN(int(most-least)+1))
}

func pick[T any](d *dice, choices ...T) T { return choices[d.intN(len(choices))] }
