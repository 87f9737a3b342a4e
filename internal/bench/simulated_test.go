//go:build bench

package bench

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/renewer"
	"github.com/shardlease/shardlease/taker"
)

const (
	simulated = "simulated"
	// On demand in us-east-1.
	dollarsPerUnit = 0.625e-6
	month          = 730 * time.Hour
)

var targets = []struct {
	setup
	cost string
}{
	{setup{shards: 4, workers: 2}, "1"}, {setup{shards: 100, workers: 10}, "5"},
	{setup{shards: 1000, workers: 20}, "10"}, {setup{shards: 10_000, workers: 200}, "200"},
}

func (b Bill) peaks() string {
	return fmt.Sprintf("%.0f reads, %.0f writes", b.PeakReads, b.PeakWrites)
}

func steadyCost(t *testing.T, s setup) (cost float64) {
	simulate(t, s, func(g *group) { cost, _ = g.cost(3 * time.Minute) })
	return cost
}

func TestCost(t *testing.T) {
	for _, target := range targets {
		var costs [3]float64
		for i, every := range []time.Duration{0, time.Minute, 10 * time.Second} {
			target.checkpointEvery = every
			costs[i] = steadyCost(t, target.setup)
		}
		Row(fmt.Sprint("Cost: ", target.setup), simulated, target.cost, fmt.Sprintf("%.2f", costs[0]))
		dollars := func(cost float64) float64 { return cost * month.Seconds() * dollarsPerUnit }
		Row("  a month, with checkpoints never / every 60 s / every 10 s", simulated, "",
			fmt.Sprintf("$%.2f / $%.2f / $%.2f", dollars(costs[0]), dollars(costs[1]), dollars(costs[2])))
	}
	for _, target := range targets[2:] {
		target.longNames = true
		Row(fmt.Sprint("Cost with long names: ", target.setup), simulated, target.cost, fmt.Sprintf("%.2f", steadyCost(t, target.setup)))
	}
	s := setup{shards: 1000, workers: 20, options: coordinator.Options{Renewal: renewer.PerLease}}
	Row(fmt.Sprint("Cost with per-lease renewal: ", s), simulated, "312 + 10", fmt.Sprintf("%.2f", steadyCost(t, s)))
}

func TestScaleOut(t *testing.T) {
	for _, c := range []struct {
		shards, to int
		target     string
	}{{1000, 10, "8 s"}, {10_000, 2, "20 s"}, {3000, 37, ""}} {
		var times []time.Duration
		for range 5 {
			simulate(t, setup{shards: c.shards, workers: 1}, func(g *group) {
				time.Sleep(rand.N(time.Second))
				for range c.to - 1 {
					g.join()
				}
				times = append(times, g.awaitEven())
			})
		}
		Row(fmt.Sprintf("Balanced: %d shards, 1 to %d workers, mean / worst", c.shards, c.to), simulated, c.target, MeanWorst(times))
	}
}

func TestFailover(t *testing.T) {
	short := coordinator.Options{LeaseDuration: 3 * time.Second}
	for _, s := range []setup{
		{shards: 1000, workers: 20}, {shards: 10_000, workers: 200}, {shards: 37, workers: 7}, {shards: 4321, workers: 87},
		{shards: 1000, workers: 20, options: short},
	} {
		simulate(t, s, func(g *group) {
			name, target := s.String(), "10 / 12 s"
			if s.options.LeaseDuration != 0 {
				name, target = name+", 3 s leases", ""
				cost, _ := g.cost(time.Minute)
				Row("Cost: "+name, simulated, "", fmt.Sprintf("%.2f", cost))
			}
			failover, join := g.failovers(20)
			Row("Crash, mean / worst: "+name, simulated, target, MeanWorst(failover))
			Row("  balanced after one joins", simulated, "", MeanWorst(join))
		})
	}
}

func TestDeploy(t *testing.T) {
	for _, target := range targets[1:] {
		simulate(t, target.setup, func(g *group) {
			start := time.Now()
			for range g.workers {
				g.join()
				g.awaitEven()
				g.remove(0).Drain()
				g.awaitEven()
			}
			bill := g.meter.Take()
			Row(fmt.Sprint("Rolling deploy: ", g.setup), simulated, "",
				fmt.Sprintf("%.0f units, $%.4f, %s", bill.Units(), bill.Units()*dollarsPerUnit, time.Since(start).Round(time.Second)))
			Row("  pause of a shard", simulated, "p99 250 ms", P99(g.takePauses()))
			Row("  busiest partition key, in one second", simulated, "3000, 1000", bill.peaks())
		})
	}
}

func TestLargest(t *testing.T) {
	var workers []taker.Worker
	var leases []taker.Lease
	for i := range 100_000 {
		if i < 1000 {
			workers = append(workers, taker.Worker{Key: fmt.Sprintf("orders-consumer-7d9f8b6c5d-%05d", i)})
		}
		leases = append(leases, taker.Lease{Key: fmt.Sprintf("orders/shardId-%012d", i), Holder: workers[i%500].Key})
	}
	result := testing.Benchmark(func(b *testing.B) {
		for b.Loop() {
			taker.Plan(workers, leases)
		}
	})
	Row("A plan: 100000 leases, 500 to 1000 workers", "measured", "50 ms", fmt.Sprintf("%.1f ms", float64(result.NsPerOp())/1e6))

	simulate(t, setup{shards: 100_000, workers: 1000}, func(g *group) {
		cost, steady := g.cost(time.Minute)
		Row(fmt.Sprint("Cost: ", g.setup), simulated, "1000", fmt.Sprintf("%.2f", cost))
		Row("  busiest partition key, in one second", simulated, "3000, 1000", steady.peaks())
		failover, join := g.failovers(2)
		g.remove(0).Drain()
		drain := g.awaitEven()
		Row("  crash, mean / worst", simulated, "", MeanWorst(failover))
		Row("  balanced after one joins", simulated, "", MeanWorst(join))
		Row("  balanced after one drains", simulated, "", Seconds(drain))
		Row("  busiest partition key through those", simulated, "3000, 1000", g.meter.Take().peaks())
	})
}
