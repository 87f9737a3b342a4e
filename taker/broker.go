package taker

import (
	"math"
	"slices"
	"time"

	"github.com/shardlease/shardlease/refresher"
)

const (
	// An imbalance must last this many lease durations,
	imbalanceLasts = 3
	// with no load drifting by more than this much of the greatest.
	steadyLoad = 0.1
)

// A broker decides, for the leader, when to publish trades.
type broker struct {
	trades []refresher.Trade
	// loads are the workers' loads when an imbalance was first seen, or nil.
	loads map[string]float64
	since time.Time
}

// review keeps trades until they are done. It makes new ones only in a group at
// rest whose loads are steady: stored loads lag by different amounts, so while
// all rise or fall they show imbalances that are not there.
func (b *broker) review(c *census, duration time.Duration) {
	if slices.ContainsFunc(b.trades, c.pending) {
		return
	}
	b.trades = nil
	trades := Trades(c.planned, c.leases)
	if len(trades) == 0 || slices.ContainsFunc(c.plan.Moves, Moves.some) {
		b.loads = nil
		return
	}
	loads, greatest := map[string]float64{}, 0.0
	for _, lease := range c.leases {
		loads[lease.Holder] += float64(lease.Load)
	}
	for _, trade := range trades {
		greatest = max(greatest, loads[trade.From])
	}
	drifted := slices.ContainsFunc(trades, func(trade refresher.Trade) bool {
		return math.Abs(loads[trade.From]-b.loads[trade.From]) > steadyLoad*greatest
	})
	switch {
	case b.loads == nil || drifted:
		b.loads, b.since = loads, time.Now()
	case c.began.Sub(b.since) >= imbalanceLasts*duration:
		b.trades, b.loads = trades, nil
	}
}

// pending reports whether a trade has yet to happen, and still can.
func (c *census) pending(trade refresher.Trade) bool {
	lease, _ := c.mine.Find(trade.Key)
	open := func(key string) bool {
		return slices.ContainsFunc(c.workers, func(w Worker) bool { return w.Key == key && w.Standing == Open })
	}
	return (lease.Owner == trade.From || lease.Owner == "") && c.runnable(lease) && open(trade.From) && open(trade.To)
}

func (m Moves) some() bool { return len(m.Take)+len(m.Ask) > 0 }
