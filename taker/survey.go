package taker

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/shardlease/shardlease/internal/batch"
	"github.com/shardlease/shardlease/refresher"
)

// survey lists the leases and does all that follows from them.
func (s *seeker) survey(ctx context.Context, before view) error {
	heldBefore := s.renewer.HeldKeys()
	c, err := s.takeCensus(ctx)
	if err != nil {
		return err
	}
	// The plan reflects the newer roster, but news that came during the listing may not be in it.
	s.last, s.listed = new(c.view), time.Now()
	s.last.news = before.news
	s.pacing.spend(c.pause())
	defer func() { s.pacing.settle(*s.last) }()
	moves := c.movesOf(s.key)
	s.ask(ctx, moves.Ask)
	if c.leads() {
		if s.leader == nil {
			s.leader = &leader{Taker: s.Taker, noOrders: !c.large()}
		}
		s.leader.publish(c)
		s.last.total = c.plan.Total
		if err = s.leader.issueOrders(ctx, c); err != nil {
			s.leader.nextAudit = time.Now()
			return err
		}
	}
	var takeFailed atomic.Bool
	missed := batch.Each(moves.Take, func(key string) error {
		lease, _ := c.mine.Find(key)
		err := s.takeUnasked(ctx, lease)
		// A child that has never run is most likely being taken by its parent's holder just now.
		isNewChild := lease.Counter == 0 && len(lease.Parents) > 0
		if unlessMoved(err) != nil && !isNewChild {
			takeFailed.Store(true)
		}
		return err
	})
	s.reconcile(ctx, c, heldBefore)
	if c.leads() {
		s.leader.tidy(ctx, c)
	}

	s.pacing.failingOver = takeFailed.Load() || c.leads() && len(s.leader.strangers) > 0

	if len(moves.Take) > 0 && missed == nil {
		s.idle.Reset()
	}
	wait := s.idle.Next()
	if refresher.Moved(missed) || missed != nil && !s.trouble.resting() {
		wait = min(wait, s.beat())
	} else if len(moves.Ask) > 0 {
		wait = max(wait, s.lapse())
	}
	s.retryAt = time.Now().Add(wait)
	return nil
}

// reconcile compares the rows with what this worker really holds. A row that
// names it in vain would never expire, and a lease taken from under it would
// otherwise go unnoticed until the next update.
func (s *seeker) reconcile(ctx context.Context, c *census, heldBefore []string) {
	for _, lease := range c.mine.Leases {
		if _, held := slices.BinarySearch(heldBefore, lease.Key); lease.Owner == s.key && !held {
			// Unless it has been taken since, the renewer declines it and releases it.
			s.renewer.AddLeasesToRenew(s.renewer.Leases().Handle(lease))
		}
	}
	doubtful := slices.DeleteFunc(heldBefore, func(key string) bool {
		lease, _ := c.mine.Find(key)
		return lease.Owner == s.key
	})
	// The renewer acts on a loss, and the leader keeps asking after any other failure.
	_ = batch.Each(doubtful, func(key string) error { return s.renewer.Verify(ctx, key) })
}
