package taker

import (
	"context"
	"slices"
	"time"

	"github.com/shardlease/shardlease/internal/batch"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/metrics"
	"github.com/shardlease/shardlease/refresher"
)

// A seeker decides when to list the leases, which is the expensive thing to do.
type seeker struct {
	*Taker
	last    *view // as it was just before the latest listing
	listed  time.Time
	retryAt time.Time // when to list again if still below the share, though nothing has changed
	idle    pace.Backoff
	failing pace.Backoff
	leader  *leader
}

func (t *Taker) seek(ctx context.Context) {
	s := &seeker{
		Taker:   t,
		idle:    pace.Backoff{Min: t.beat() / 5, Max: t.cfg.LeaseDuration},
		failing: pace.Backoff{Min: t.beat() / 10, Max: t.beat()},
	}
	for s.wait(ctx) {
		v := t.view()
		if !v.leads() && s.leader != nil {
			s.leader = nil
			t.resign()
		}
		needy := v.needy()
		if !needy && v.self().Standing == Open && !t.trouble.resting() {
			t.trouble.clear()
			t.board.Report(problemTaking, "", nil)
		}
		if !s.due(v, needy) {
			continue
		}
		err := s.survey(ctx, v)
		t.report(ctx, problemListing, err)
		if err != nil {
			t.noteTrouble(ctx, err)
			s.failing.Wait(ctx)
			t.seekBell.Ring()
		} else {
			s.failing.Reset()
		}
	}
}

func (s *seeker) wait(ctx context.Context) bool {
	var retry <-chan time.Time
	if wait := time.Until(s.retryAt); wait > 0 {
		retry = time.After(wait)
	}
	select {
	case <-s.seekBell:
	case <-s.renewer.Changed():
	case <-retry:
	case <-ctx.Done():
	}
	// A burst of changes is looked at once.
	return pace.Sleep(ctx, s.beat()/200)
}

func (s *seeker) due(v view, needy bool) bool {
	asking, resolved := s.asks.state()
	switch {
	case s.last == nil:
		return v.members[s.key].row.Worker.State == refresher.Active
	case v.leads() && (s.leader == nil || v.news != s.last.news || !time.Now().Before(s.leader.nextAudit)):
		return true
	case slices.Contains(v.lead().Suspects, s.key) && time.Since(s.listed) > s.cfg.LeaseDuration/2:
		return true
	case !needy && !asking:
		return false
	case !v.sameShape(*s.last):
		s.idle.Reset()
		return true
	case resolved.After(s.listed):
		return !asking || time.Since(resolved) > s.lapse()
	}
	return !time.Now().Before(s.retryAt)
}

// lapse is how long wants may go unanswered before the plan is made again.
func (s *seeker) lapse() time.Duration { return 3 * s.beat() }

// survey lists the leases and does all that follows from them.
func (s *seeker) survey(ctx context.Context, before view) error {
	heldBefore := s.renewer.HeldKeys()
	c, err := s.takeCensus(ctx)
	if err != nil {
		return err
	}
	moves := c.plan(s.renewer.HeldKeys())
	// The plan reflects the newer roster, but news that came during the listing may not be in it.
	s.last, s.listed = new(c.view), time.Now()
	s.last.news = before.news
	s.ask(ctx, slices.DeleteFunc(moves.Ask, func(want refresher.Want) bool { return s.refuseStuck(ctx, want.Key) != nil }))
	if c.leads() {
		if s.leader == nil {
			s.leader = &leader{Taker: s.Taker}
		}
		s.leader.publish(c, moves.Total)
		s.last.total = moves.Total
	}
	missed := batch.Each(moves.Take, func(key string) error { return s.takeListed(ctx, c, key) })
	s.reconcile(ctx, c, heldBefore)
	if c.leads() {
		s.leader.tidy(ctx, c)
	}

	if len(moves.Take) > 0 && missed == nil {
		s.idle.Reset()
	}
	wait := s.idle.Next()
	if missed != nil {
		wait = min(wait, s.beat())
	} else if len(moves.Ask) > 0 {
		wait = max(wait, s.lapse())
	}
	s.retryAt = time.Now().Add(wait)
	return nil
}

func (s *seeker) takeListed(ctx context.Context, c *census, key string) error {
	lease, _ := c.mine.Find(key)
	switch {
	case lease.Owner == "":
		return s.take(ctx, lease, "free")
	case c.stranger(lease):
		return s.take(ctx, lease, "stolen from a KCL worker above its share")
	}
	err := s.take(ctx, lease, "its holder has ended")
	if err == nil {
		s.cfg.Metrics.Add(metrics.LeasesExpired, metrics.Labels{Group: s.cfg.Group}, 1)
	}
	return err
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
