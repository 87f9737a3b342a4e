package taker_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/refresher"
	"github.com/shardlease/shardlease/taker"
)

func drawUnequalFleet(t *rapid.T) fleet {
	f := drawFleet(t)
	for w := range f.workers {
		f.workers[w].Standing = taker.Open
		f.workers[w].Capacity = refresher.Capacity{Max: rapid.SampledFrom([]int{0, 0, 1, 5, 12}).Draw(t, "max"), Weight: rapid.IntRange(1, 5).Draw(t, "weight")}
	}
	return f
}

// quotas raises a common level a little at a time until the leases are covered.
func (f fleet) quotas() []float64 {
	quotas := make([]float64, len(f.workers))
	for level, sum := 0.0, 0.0; sum < float64(len(f.leases)) && level <= 61; level += 1.0 / 512 {
		sum = 0
		for w, worker := range f.workers {
			if quotas[w] = level * float64(worker.Weight); worker.Max > 0 {
				quotas[w] = min(quotas[w], float64(worker.Max))
			}
			sum += quotas[w]
		}
	}
	return quotas
}

func TestSharesAreWithinOneOfTheQuotaAndNeverPastTheMaximum(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f := drawUnequalFleet(t)
		before := f.counts()
		plan, moves := taker.Plan(f.workers, f.leases), 0
		for w, m := range plan.Moves {
			for _, key := range m.Take {
				f.lease(key).Holder = f.workers[w].Key
			}
			for _, want := range m.Ask {
				f.lease(want.Key).Holder = f.workers[w].Key
				moves++
			}
		}
		placed, shed := 0, 0
		for w, quota := range f.quotas() {
			held, limit := f.counts()[w], f.workers[w].Max
			if limit > 0 && before[w] > limit && plan.Excess > 0 {
				held = min(held, limit) // nobody has room for its surplus
			}
			if math.Abs(float64(held)-quota) >= 1 || limit > 0 && held > limit {
				t.Fatalf("worker %d holds %d, with a quota of %.2f and a maximum of %d", w, held, quota, limit)
			}
			placed, shed = placed+held, shed+max(before[w]-f.counts()[w], 0)
		}
		if placed+plan.Excess != len(f.leases) || moves != shed {
			t.Fatalf("%d placed and %d in excess of %d; %d moves for %d shed", placed, plan.Excess, len(f.leases), moves, shed)
		}
		f.still(t)
	})
}

func (f fleet) burdens() []float64 {
	burdens := make([]float64, len(f.workers))
	for _, lease := range f.leases {
		if w := f.index(lease.Holder); w >= 0 {
			burdens[w] += float64(lease.Load) / float64(max(f.workers[w].Weight, 1))
		}
	}
	return burdens
}

func TestTradesKeepCountsNeverRaiseThePeakAndComeToAnEnd(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f := drawUnequalFleet(t)
		for w := range f.workers {
			f.workers[w].LoadFloor = 1
		}
		for l := range f.leases {
			f.leases[l].Load = rapid.Int64Range(0, 1_000_000).Draw(t, "load")
		}
		counts := f.counts()
		for round := 0; ; round++ {
			peak, trades := slices.Max(f.burdens()), taker.Trades(f.workers, f.leases)
			if len(trades) == 0 {
				return
			}
			received := slices.Clone(counts)
			for _, trade := range trades {
				to := f.index(trade.To)
				if received[to]++; f.lease(trade.Key).Holder != trade.From || f.workers[to].Max > 0 && received[to] > f.workers[to].Max {
					t.Fatalf("impossible trade %+v", trade)
				}
			}
			for _, trade := range trades {
				f.lease(trade.Key).Holder = trade.To
			}
			if !slices.Equal(f.counts(), counts) || slices.Max(f.burdens()) > peak || round > 20 {
				t.Fatalf("round %d: counts %v from %v, burdens %v from a peak of %v", round, f.counts(), counts, f.burdens(), peak)
			}
		}
	})
}

func TestWhatIsWorthTrading(t *testing.T) {
	many := func(load int64) []int64 { return slices.Repeat([]int64{load}, 1000) }
	for name, c := range map[string]struct {
		a, b  []int64
		floor int64
		swaps int
	}{
		"five busy on one":        {[]int64{100, 100, 100, 100, 100}, []int64{1, 1, 1, 1, 1}, 1, 2},
		"three and two":           {[]int64{100, 100, 100, 1, 1}, []int64{100, 100, 1, 1, 1}, 1, 0},
		"one lease is the load":   {[]int64{1000, 9}, []int64{1, 5}, 1, 0},
		"a small imbalance":       {[]int64{60, 55}, []int64{45, 40}, 1, 0},
		"a gain below the floor":  {[]int64{100, 100}, []int64{1, 1}, 100, 0},
		"not balancing by load":   {[]int64{100, 100}, []int64{1, 1}, 0, 0},
		"many small, very uneven": {many(20), many(10), 1, 32},
		"many small, nearly even": {many(11), many(10), 1, 0},
	} {
		var leases []taker.Lease
		for holder, loads := range map[string][]int64{"a": c.a, "b": c.b} {
			for i, load := range loads {
				leases = append(leases, taker.Lease{Key: fmt.Sprint(holder, i), Holder: holder, Load: load})
			}
		}
		capacity := refresher.Capacity{LoadFloor: c.floor}
		trades := taker.Trades([]taker.Worker{{Key: "a", Capacity: capacity}, {Key: "b", Capacity: capacity}}, leases)
		check.Equal(t, name, len(trades), 2*c.swaps)
	}
}
