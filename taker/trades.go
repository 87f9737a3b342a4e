package taker

import (
	"cmp"
	"slices"

	"github.com/shardlease/shardlease/refresher"
)

const (
	// Exchanges are made only if they take this much of a worker's load off it.
	worthTrading = 0.15
	// A worker this close to the mean needs no more.
	nearMean = 1.05
	maxSwaps = maxWants / 2
)

// Trades returns exchanges, one lease for another, that even out the load for
// each unit of weight among the open workers that balance by load. The heaviest
// goes first, and always exchanges with the lightest.
func Trades(workers []Worker, leases []Lease) []refresher.Trade {
	traders := newTraders(workers, leases)
	var load, weight float64
	for _, t := range traders {
		load, weight = load+t.load, weight+t.weight
	}
	mean := load / weight
	slices.SortStableFunc(traders, func(a, b trader) int { return cmp.Compare(b.burden(), a.burden()) })
	var trades []refresher.Trade
	for heavy := range traders {
		before := traders[heavy].burden()
		if before*(1-worthTrading) < mean || len(trades) >= 2*maxSwaps {
			continue
		}
		trial := slices.Clone(traders)
		swaps, worst := relieve(trial, heavy, mean, 2*maxSwaps-len(trades))
		// With many small leases one round cannot show the whole gain.
		gain := before - worst
		if len(trades)+len(swaps) == 2*maxSwaps && gain > 0 {
			gain = before - mean
		}
		if gain >= worthTrading*before && gain*trial[heavy].weight >= trial[heavy].floor {
			traders, trades = trial, append(trades, swaps...)
		}
	}
	return trades
}

// relieve returns exchanges that lighten one trader, and the greatest burden
// that they leave on anyone they touch.
func relieve(traders []trader, heavy int, mean float64, limit int) (trades []refresher.Trade, worst float64) {
	h := &traders[heavy]
	for len(trades) < limit && h.burden() > nearMean*mean && h.room > 0 {
		var light *trader
		for i := range traders {
			if t := &traders[i]; t.room > 0 && (light == nil || t.burden() < light.burden()) {
				light = t
			}
		}
		hot, cold, ok := bestSwap(h, light)
		if !ok {
			break
		}
		trades = append(trades, h.give(hot, light), light.give(cold, h))
		worst = max(worst, light.burden())
	}
	return trades, max(worst, h.burden())
}

// bestSwap finds the pair of leases whose exchange leaves the lowest peak, if
// that closes a noticeable part of the gap.
func bestSwap(heavy, light *trader) (hot, cold int, ok bool) {
	gap := heavy.burden() - light.burden()
	ideal := gap / (1/heavy.weight + 1/light.weight)
	best := heavy.burden() - min(gap/100, gap/float64(len(heavy.leases)+1))
	for i, lease := range heavy.leases {
		near, _ := slices.BinarySearchFunc(light.leases, float64(lease.Load)-ideal, func(l Lease, load float64) int {
			return cmp.Compare(float64(l.Load), load)
		})
		for j := max(near-1, 0); j <= min(near, len(light.leases)-1); j++ {
			shift := float64(lease.Load - light.leases[j].Load)
			if peak := max((heavy.load-shift)/heavy.weight, (light.load+shift)/light.weight); peak < best {
				hot, cold, best, ok = i, j, peak, true
			}
		}
	}
	return hot, cold, ok
}

type trader struct {
	key                 string
	load, weight, floor float64
	leases              []Lease // those not yet traded, by load
	// room is how many leases it can receive before it has given any.
	room int
}

func newTraders(workers []Worker, leases []Lease) []trader {
	held := map[string][]Lease{}
	for _, w := range workers {
		if w.Standing == Open && w.LoadFloor > 0 {
			held[w.Key] = nil
		}
	}
	for _, lease := range leases {
		if list, trades := held[lease.Holder]; trades {
			held[lease.Holder] = append(list, lease)
		}
	}
	var traders []trader
	for _, w := range workers {
		t := trader{key: w.Key, weight: float64(w.weight()), floor: float64(w.LoadFloor), leases: held[w.Key]}
		t.room = min(w.limit(2*len(leases))-len(t.leases), len(t.leases))
		slices.SortStableFunc(t.leases, func(a, b Lease) int { return cmp.Compare(a.Load, b.Load) })
		for _, lease := range t.leases {
			t.load += float64(lease.Load)
		}
		if len(t.leases) > 0 {
			traders = append(traders, t)
		}
	}
	return traders
}

func (t trader) burden() float64 { return t.load / t.weight }

func (t *trader) give(i int, to *trader) refresher.Trade {
	lease := t.leases[i]
	t.leases = slices.Concat(t.leases[:i], t.leases[i+1:]) // a trial shares the old list
	t.load -= float64(lease.Load)
	to.load += float64(lease.Load)
	to.room--
	return refresher.Trade{Key: lease.Key, From: t.key, To: to.key}
}
