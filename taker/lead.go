package taker

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/shardlease/shardlease/internal/batch"
	"github.com/shardlease/shardlease/metrics"
	"github.com/shardlease/shardlease/refresher"
)

const (
	problemUnowned    = "nobody holds a runnable lease"
	problemUnreadable = "unreadable lease row, skipped"
	problemTidying    = "cannot free expired leases or remove ended workers"

	// A settled group is audited once in this many lease durations.
	auditEvery  = 6
	maxSuspects = 8
)

var (
	errUnowned = errors.New("no worker has taken it for a lease duration; see the other workers' health")
	errNoRoom  = errors.New("every worker holds as many leases as it can; add workers or raise their maximum")
)

// A leader does the work that one worker does for all: it counts the leases,
// audits them and tidies up. Nothing is unsafe if two workers think they lead.
type leader struct {
	*Taker
	counted   time.Time
	nextAudit time.Time
	noOrders  bool // none is stored
	broker    broker
	kcl       neighbours

	unowned    sightings[string]
	unreported bool // some of the unowned are too recent to report
	mismatched sightings[string]
	strangers  sightings[version]
}

type version struct {
	key, owner string
	counter    int64
}

// sightings holds when each thing was first seen, in an unbroken run of censuses.
type sightings[K comparable] map[K]time.Time

// update keeps just the things seen now, and returns those that had lasted for
// age when the census began.
func (s *sightings[K]) update(c *census, seen []K, age time.Duration) (old []K) {
	next, now := make(sightings[K], len(seen)), time.Now()
	for _, thing := range seen {
		next[thing] = now
		if since, ok := (*s)[thing]; ok {
			next[thing] = since
			if c.began.Sub(since) >= age {
				old = append(old, thing)
			}
		}
	}
	*s = next
	return old
}

// due reports whether the leader should list again, having last done so in view last.
func (l *leader) due(v, last view) bool {
	// Leases that had no holder have been taken, or a split or a merge has changed the total.
	miscounted := v.held != last.held && (len(l.unowned) > 0 || v.held != last.total)
	recount := miscounted && time.Since(l.counted) > l.cfg.LeaseDuration/2
	// Leaders that listed while leases were moving may disagree about their pools' totals.
	shifted := time.Since(l.counted) > l.beat() && !slices.EqualFunc(v.pools, last.pools, func(a, b pool) bool { return a.held() == b.held() })
	return v.news != last.news || !v.samePools(last) || shifted || recount || !time.Now().Before(l.nextAudit)
}

// publish tells the group its total, its trades, and which workers should check their leases.
func (l *leader) publish(c *census) {
	digests := map[string]uint32{}
	var unowned, mismatched []string
	for _, lease := range c.mine.Leases {
		digests[lease.Owner] ^= refresher.KeyDigest(lease.Key)
		if c.vacant(lease) && c.runnable(lease) {
			unowned = append(unowned, lease.Key)
		}
	}
	needy := c.needy()
	for i, w := range c.workers {
		// One with leases to take that its counts do not show would never look for them.
		unaware := !needy[i] && len(c.movesOf(w.Key).Take) > 0
		if unaware || w.Standing != Silent && digests[w.Key] != c.members[w.Key].row.Worker.Digest {
			mismatched = append(mismatched, w.Key)
		}
	}
	// A mismatch is normal while a lease moves.
	suspects := l.mismatched.update(c, mismatched, l.cfg.LeaseDuration/4)
	l.broker.review(c, l.cfg.LeaseDuration)
	l.kcl.review(c)
	l.renewer.Publish(func(w *refresher.Worker) {
		w.Leads, w.Total, w.Suspects = true, c.plan.Total, suspects[:min(len(suspects), maxSuspects)]
		w.Trades = slices.Concat(l.broker.trades, l.kcl.moves)
	})

	neglected := map[string]error{}
	for _, key := range l.unowned.update(c, unowned, l.cfg.LeaseDuration) {
		if neglected[key] = errUnowned; c.plan.Excess >= len(unowned) {
			neglected[key] = errNoRoom
		}
	}
	l.board.Replace(problemUnowned, neglected)
	l.board.Replace(problemUnreadable, c.mine.Unreadable)
	var oldest time.Duration
	for _, since := range l.unowned {
		oldest = max(oldest, time.Since(since))
	}
	l.setUnowned(len(unowned), oldest)
	l.unreported = len(unowned) > len(neglected)

	l.counted = c.began
	l.census.Store(c)
	l.keysBell.Ring()
}

// tidy frees the leases that nobody would otherwise take or release, removes
// the ended workers that no lease names, and schedules the next audit.
func (l *leader) tidy(ctx context.Context, c *census) {
	var strangers []version
	var expired []refresher.Lease
	for _, lease := range c.mine.Leases {
		switch {
		case c.stranger(lease): // KCL holds finished leases too
			strangers = append(strangers, version{lease.Key, lease.Owner, lease.Counter})
		case lease.Owner != "" && c.vacant(lease) && !c.runnable(lease):
			expired = append(expired, lease)
		}
	}
	// An owner outside the roster is judged as KCL judges, by the lease's own counter.
	newlyAssigned := l.kcl.newlyAssigned(c, l.cfg.LeaseDuration)
	for _, still := range l.strangers.update(c, strangers, l.cfg.LeaseDuration) {
		if lease, _ := c.mine.Find(still.key); !newlyAssigned[lease.Key] {
			expired = append(expired, lease)
			l.kcl.expired(lease.Owner)
		}
	}
	err := batch.Each(expired, func(lease refresher.Lease) error { return l.evict(ctx, lease) })
	reaping, reapErr := l.reap(ctx, c)
	err = errors.Join(err, reapErr, l.dropRequests(ctx, c))
	l.report(ctx, problemTidying, err)
	l.note(ctx, tidying, err)

	wait := auditEvery * l.cfg.LeaseDuration
	if err != nil || reaping || l.unreported || l.kcl.active || len(l.mismatched)+len(l.strangers)+len(l.broker.trades) > 0 {
		wait = l.cfg.LeaseDuration / 2
	} else if l.broker.loads != nil {
		wait = imbalanceLasts * l.cfg.LeaseDuration
	}
	l.nextAudit = time.Now().Add(wait)
}

func (l *leader) evict(ctx context.Context, lease refresher.Lease) error {
	err := l.renewer.Leases().Handle(lease).Evict(ctx)
	if err == nil {
		l.renewer.Mark()
		l.cfg.Metrics.Add(metrics.LeasesExpired, metrics.Labels{Group: l.cfg.Group}, 1)
		l.cfg.Logger.Info("freed lease", zap.String("lease", lease.Key), zap.String("reason", "expired"), zap.String("owner", lease.Owner))
	}
	return unlessMoved(err)
}

// reap reports whether some workers ended too recently to be removed: the
// others must have had time to see that they did.
func (l *leader) reap(ctx context.Context, c *census) (more bool, err error) {
	ended := maps.Clone(c.members)
	maps.DeleteFunc(ended, func(_ string, m member) bool { return !m.ended() })
	for _, lease := range c.all.Leases {
		delete(ended, lease.Owner)
	}
	ripe := slices.DeleteFunc(slices.Collect(maps.Values(ended)), func(m member) bool {
		return c.began.Sub(m.since) < l.cfg.LeaseDuration/2
	})
	return len(ripe) < len(ended), batch.Each(ripe, func(m member) error {
		return unlessMoved(l.renewer.Roster().Handle(*m.row).Delete(ctx))
	})
}

// resign withdraws what the worker said as leader.
func (t *Taker) resign() {
	t.census.Store(nil)
	t.renewer.Publish(func(w *refresher.Worker) {
		w.Leads, w.Total, w.Suspects, w.Unwanted, w.Trades = false, 0, nil, nil, nil
	})
	t.setUnowned(0, 0)
	for _, problem := range []string{problemUnowned, problemUnreadable, problemTidying, problemDiscover, problemKeys, problemBadKey} {
		t.board.Replace(problem, nil)
	}
}

func (t *Taker) setUnowned(n int, age time.Duration) {
	t.cfg.Metrics.Set(metrics.UnownedAge, metrics.Labels{Group: t.cfg.Group}, age.Seconds())
	t.cfg.Metrics.Set(metrics.LeasesUnowned, metrics.Labels{Group: t.cfg.Group}, float64(n))
}
