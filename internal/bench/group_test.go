//go:build bench

package bench

import (
	"context"
	"crypto/rand"
	"fmt"
	random "math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/internal/testkit/fleet"
	"github.com/shardlease/shardlease/refresher"
)

// A setup is a fleet to simulate, with rows the size of a real consumer's.
type setup struct {
	shards, workers int
	options         coordinator.Options
	checkpointEvery time.Duration // never if 0
	longNames       bool
}

func (s setup) String() string { return fmt.Sprintf("%d shards, %d workers", s.shards, s.workers) }

type group struct {
	*fleet.Fleet
	setup
	meter Meter
	live  []*fleet.Worker

	mu     sync.Mutex
	counts map[*fleet.Worker]int
	ended  map[string]time.Time
	pauses []time.Duration
}

// simulate runs measure on a fleet that has settled. A call takes 5 to 10 ms.
func simulate(t *testing.T, s setup, measure func(*group)) {
	fleet.Run(t, 0, func(f *fleet.Fleet) {
		g := &group{Fleet: f, setup: s, counts: map[*fleet.Worker]int{}, ended: map[string]time.Time{}}
		f.Quiet, f.Options = true, s.options
		f.Latency = func() time.Duration { return 2500*time.Microsecond + random.N(2500*time.Microsecond) }
		f.Served = func(_ *fleet.Worker, c faulty.Call, err error) { g.meter.Record(c, err) }
		for range s.workers {
			g.join()
			time.Sleep(random.N(40 * time.Second / time.Duration(s.workers)))
		}
		specs := make([]coordinator.Spec, s.shards)
		for i := range specs {
			specs[i] = coordinator.Spec{Key: fmt.Sprintf("%sshardId-%012d", g.prefix(), i), Start: checkpoint(0)}
		}
		f.SetSpecs(specs...)
		g.awaitEven()
		time.Sleep(30 * time.Second)
		g.meter.Take()
		g.takePauses()
		measure(g)
		for _, w := range g.live {
			w.Crash() // quicker than a drain
		}
	})
}

func checkpoint(n int) refresher.Checkpoint {
	return refresher.Checkpoint{Position: fmt.Sprintf("4959%052d", n), Time: time.Now().Truncate(time.Millisecond)}
}

func (g *group) prefix() string {
	if g.longNames {
		return "production-eu-west-1-customer-order-events/"
	}
	return "orders/"
}

// join starts a worker named like a Deployment's pod.
func (g *group) join() {
	id := "orders-consumer-7d9f8b6c5d-" + strings.ToLower(rand.Text()[:5])
	if g.longNames {
		id = "production-eu-west-1-customer-" + id
	}
	g.live = append(g.live, g.Start(id, func(w *fleet.Worker, cfg *coordinator.Config) {
		cfg.KeyPrefixes = []string{g.prefix()}
		cfg.Handler = func(ctx context.Context, lease *coordinator.Lease) error {
			defer g.run(w, lease.Key())()
			if g.checkpointEvery == 0 {
				<-ctx.Done()
			}
			for n := 1; pace.Sleep(ctx, g.checkpointEvery); n++ {
				_ = lease.Update(ctx, func(p *coordinator.Progress) { p.Checkpoint = checkpoint(n) })
			}
			return nil
		}
	}))
}

func (g *group) run(w *fleet.Worker, key string) (end func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.counts[w]++
	if ended, moved := g.ended[key]; moved {
		g.pauses = append(g.pauses, time.Since(ended))
	}
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.counts[w]--
		g.ended[key] = time.Now()
	}
}

func (g *group) takePauses() (pauses []time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	pauses, g.pauses = g.pauses, nil
	return pauses
}

func (g *group) remove(i int) *fleet.Worker {
	w := g.live[i]
	g.live = slices.Delete(g.live, i, i+1)
	return w
}

// awaitEven returns how long it took until every shard ran, and the counts differed by at most one.
func (g *group) awaitEven() time.Duration {
	start := time.Now()
	for ; !g.even(); time.Sleep(20 * time.Millisecond) {
		if time.Since(start) > 10*time.Minute {
			g.T.Fatalf("%v never became even", g.setup)
		}
	}
	return time.Since(start)
}

func (g *group) even() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	sum := 0
	for _, w := range g.live {
		if extra := g.counts[w] - g.shards/len(g.live); extra < 0 || extra > 1 {
			return false
		}
		sum += g.counts[w]
	}
	return sum == g.shards
}

// cost returns the units a second over a period in which nothing happens.
func (g *group) cost(period time.Duration) (float64, Bill) {
	g.meter.Take()
	time.Sleep(period)
	bill := g.meter.Take()
	return bill.Units() / period.Seconds(), bill
}

// failovers crashes workers at random moments, the leader among them, and replaces each.
func (g *group) failovers(n int) (failover, join []time.Duration) {
	for i := range n {
		time.Sleep(15*time.Second + random.N(10*time.Second))
		slices.SortFunc(g.live, func(a, b *fleet.Worker) int { return strings.Compare(a.ID, b.ID) })
		g.remove(min(i, 1) * random.N(len(g.live))).Crash()
		failover = append(failover, g.awaitEven())
		time.Sleep(10*time.Second + random.N(time.Second))
		g.join()
		join = append(join, g.awaitEven())
	}
	return failover, join
}
