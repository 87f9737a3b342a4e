package taker

import (
	"context"
	"time"
)

// A stream that is often resharded leaves thousands of rows that are finished, or wait
// for a parent. Each listing reads them all, and each shard's end is a reason for another.
// So the listings that can wait are spaced out in proportion to those rows, and what
// they cost a second does not grow with the stream's history.
const (
	// This comes to about 20 read units a second at most.
	pausePerIdleRow = 5 * time.Millisecond
	// This many may follow each other at once, as when a plan has to be made again.
	listingBurst = 3
)

// pause returns how far apart listings like this one should be.
func (c *census) pause() time.Duration {
	idle := 0
	for _, lease := range c.mine.Leases {
		if !c.runnable(lease) {
			idle++
		}
	}
	return time.Duration(idle) * pausePerIdleRow
}

// pacing is what a seeker knows of when it may list.
type pacing struct {
	// calm is the latest view in which it listed the leases, or had no need to.
	calm view
	// putOffAt is when it first put off the listing that is due, or zero.
	putOffAt time.Time
	// allowedAt is the earliest time for a listing that can wait.
	allowedAt time.Time
	// failingOver says that the latest listing left leases to be taken, or to be watched until they expire.
	failingOver bool
}

func (p *pacing) settle(v view) { p.calm, p.putOffAt = v, time.Time{} }

func (p *pacing) spend(pause time.Duration) {
	// Time is saved up for one burst at most, and listings that could not wait run up no debt.
	saved := min(max(time.Since(p.allowedAt), 0), listingBurst*pause)
	p.allowedAt = time.Now().Add(pause - saved)
}

// surveyInTurn lists the leases at once if the group has changed, as when a worker has
// died. Otherwise it may put that off; the next read of the roster brings it back here.
func (s *seeker) surveyInTurn(ctx context.Context, v view) error {
	urgent := s.last == nil || v.leads() && s.leader == nil || s.pacing.failingOver || !v.sameShape(s.pacing.calm)
	if s.pacing.putOffAt.IsZero() {
		s.pacing.putOffAt = time.Now()
	}
	// Between a parent and its children, the worker's count says nothing.
	between := time.Since(s.renewer.LastParentFinished()) < s.beat() && time.Since(s.pacing.putOffAt) < s.beat()
	if !urgent && (between || time.Now().Before(s.pacing.allowedAt)) {
		return nil
	}
	return s.survey(ctx, v)
}
