package taker

import (
	"context"
	"slices"
	"time"

	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/refresher"
)

// A seeker decides when to list the leases, which is the expensive thing to do.
type seeker struct {
	*Taker
	last    *view // as it was at the latest listing
	listed  time.Time
	retryAt time.Time // when to list again if leases have yet to move, though nothing has changed
	idle    pace.Backoff
	leader  *leader
	failed  bool // the latest step did

	followed string // the write id of the latest order
	orderAt  time.Time
	trades   []refresher.Want
}

func (t *Taker) seek(ctx context.Context) {
	s := &seeker{Taker: t, idle: pace.Backoff{Min: t.beat() / 5, Max: t.cfg.LeaseDuration}}
	failing := pace.Backoff{Min: t.beat() / 10, Max: t.beat()}
	for s.wait(ctx) {
		err := s.step(ctx, t.view())
		s.failed = err != nil
		t.report(ctx, problemListing, err)
		if err == nil {
			failing.Reset()
			continue
		}
		t.note(ctx, taking, err)
		failing.Wait(ctx)
		t.seekBell.Ring()
	}
}

func (s *seeker) wait(ctx context.Context) bool {
	timer := func(at time.Time) <-chan time.Time {
		if wait := time.Until(at); wait > 0 {
			return time.After(wait)
		}
		return nil
	}
	select {
	case <-s.seekBell:
	case <-s.renewer.Changed():
	case <-timer(s.retryAt):
	case <-timer(s.orderAt):
	case <-ctx.Done():
	}
	// A burst of changes is looked at once.
	return pace.Sleep(ctx, s.beat()/200)
}

func (s *seeker) step(ctx context.Context, v view) error {
	if !v.leads() && s.leader != nil {
		s.leader = nil
		s.resign()
	}
	needy := v.needy()
	if !needy[v.me] && v.self().Standing == Open && !s.trouble.resting() && !s.failed {
		s.recovered(false)
	}
	if trades := v.self().Trades; !slices.Equal(trades, s.trades) {
		if s.trades = trades; len(trades) > 0 {
			s.ask(ctx, trades)
		}
	}
	switch {
	case v.leads() && (s.leader == nil || s.leader.due(v, *s.last)),
		slices.Contains(v.lead().Suspects, s.key) && time.Since(s.listed) > s.cfg.LeaseDuration/2:
		return s.survey(ctx, v)
	case v.large() && !v.leads():
		return s.awaitOrder(ctx, v, needy[v.me])
	case v.large() && s.planDue(v, slices.Contains(needy, true)), !v.large() && s.planDue(v, needy[v.me]):
		return s.survey(ctx, v)
	}
	return nil
}

// planDue reports whether a new plan could differ from the last.
func (s *seeker) planDue(v view, needy bool) bool {
	asking, resolved := s.asks.state()
	switch {
	case s.last == nil:
		return v.members[s.key].row.Worker.State == refresher.Active
	case !needy && !asking:
		return false
	case !v.sameShape(*s.last):
		s.idle.Reset()
		return true
	case v.large():
		// The next round of orders follows once the last has had an effect.
		if v.held != s.last.held {
			s.idle.Reset()
			return time.Since(s.listed) > s.beat()
		}
		return !time.Now().Before(s.retryAt) && time.Since(s.listed) > s.lapse()
	case resolved.After(s.listed):
		return !asking || time.Since(resolved) > s.lapse()
	}
	return !time.Now().Before(s.retryAt)
}

// lapse is how long wants may go unanswered before the plan is made again.
func (s *seeker) lapse() time.Duration { return 3 * s.beat() }

// awaitOrder looks for an order while the worker is below its share, or may be
// without knowing: the leader reads the roster more often than it does.
func (s *seeker) awaitOrder(ctx context.Context, v view, needy bool) error {
	every, behind := s.beat(), s.pollEvery(v)
	if asking, _ := s.asks.state(); needy || asking {
		every /= 4
	} else if behind <= 3*s.beat() {
		expiry, dying := v.nextDeath()
		if !dying {
			return nil
		}
		if every /= 4; s.orderAt.Before(expiry.Add(-behind)) {
			s.orderAt = expiry.Add(-behind)
		}
	}
	if wait := time.Until(s.orderAt); wait > 0 && (!needy || wait <= every) {
		return nil
	}
	err := s.followOrder(ctx)
	if err == nil {
		s.orderAt = time.Now().Add(every)
	}
	return err
}
