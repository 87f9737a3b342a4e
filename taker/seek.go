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
	pacing  pacing

	followed         string        // the write id of the latest order
	ordered, orderAt time.Time     // when it last looked for one, and when it will next
	orderEvery       time.Duration // 0 if it expects none
	trades           []refresher.Want
}

func (t *Taker) seek(ctx context.Context) {
	s := &seeker{Taker: t, idle: pace.Backoff{Min: t.beat() / 5, Max: t.cfg.LeaseDuration}}
	failing := pace.Backoff{Min: t.beat() / 10, Max: t.beat()}
	for ctx.Err() == nil {
		err := s.next(ctx)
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

// next waits for a reason to act, and acts.
func (s *seeker) next(ctx context.Context) error {
	var retry, order <-chan time.Time
	if wait := time.Until(s.retryAt); wait > 0 {
		retry = time.After(wait)
	}
	if s.orderEvery > 0 {
		order = time.After(time.Until(s.orderAt))
	}
	select {
	case <-order:
		return s.pollOrder(ctx)
	case <-s.seekBell:
	case <-s.renewer.Changed():
	case <-retry:
	case <-ctx.Done():
	}
	// A burst of changes is looked at once.
	if !pace.Sleep(ctx, s.beat()/200) || !s.heard.Load() {
		return nil
	}
	return s.step(ctx, s.view())
}

func (s *seeker) step(ctx context.Context, v view) error {
	if !v.leads() && s.leader != nil {
		s.leader = nil
		s.resign()
	}
	needy := v.needy()
	s.orderEvery = 0
	if standing := v.self().Standing; !needy[v.me] && (standing == Open || standing == Leaving) && !s.trouble.resting() && !s.failed {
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
		return s.surveyInTurn(ctx, v)
	case v.large() && !v.leads():
		s.expectOrder(v, needy[v.me])
		return s.pollOrder(ctx)
	case v.large() && s.planDue(v, slices.Contains(needy, true)), !v.large() && s.planDue(v, needy[v.me]):
		return s.surveyInTurn(ctx, v)
	}
	s.pacing.settle(v)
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
