package sim

import (
	"slices"
	"strings"
	"time"

	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/refresher"
)

func (n *node) joined() bool { return strings.Contains(n.Log(), "joined the group") }

// plannedChanges checks promises 4 and 6 on the fleet that came through the faults.
func (s *sim) plannedChanges() {
	if !s.room(nil) || s.pooled { // between pools the moves need not be the fewest
		return
	}
	s.operator.undrainAll()
	s.Await("the leases that have an end, and any repeats, to be over", 30*s.d, s.caughtUp)
	s.converge()
	pick(s.script, s.plannedJoin, s.plannedJoin, s.plannedDrain, s.askerDies)()
}

func (s *sim) caughtUp() bool {
	runnable, holders := s.runnable(), s.Holders()
	s.work.mu.Lock()
	defer s.work.mu.Unlock()
	s.ledger.mu.Lock()
	defer s.ledger.mu.Unlock()
	for _, lease := range runnable {
		if holders[lease.Key] != nil && (s.work.ends[lease.Key] > 0 || s.ledger.takes[lease.Key].staged < s.work.handled[lease.Key]) {
			return false
		}
	}
	return true
}

// observe makes a change, waits for rest, and checks that nothing was repeated.
func (s *sim) observe(what string, longestPause time.Duration, change func()) (moves int) {
	s.Note("planned: %s", what)
	repeats := func() int {
		s.work.mu.Lock()
		defer s.work.mu.Unlock()
		return s.work.repeats
	}
	start, before, whole := time.Now(), repeats(), len(s.Holders()) == len(s.runnable()) && s.caughtUp()
	change()
	s.converge()
	moves, pause := s.Moves(start)
	// Without room for all, a lease can wait, and one that waited can have repeats ahead.
	if whole && s.room(nil) && (repeats() > before || pause > longestPause) {
		s.T.Fatalf("planned moves: %s repeated %d records, and paused a lease for %v", what, repeats()-before, pause)
	}
	return moves
}

const handoffPause = 250 * time.Millisecond

func (s *sim) plannedJoin() {
	joiners, before := pick(s.script, 1, 1, 2, 3), s.counts()
	undisturbed, longest := true, handoffPause
	if joiners > 1 {
		longest += time.Second // a want may be withdrawn just as it is granted
	}
	moves := s.observe("join", longest, func() {
		quiet := s.ledger.releases.Load()
		for range joiners {
			s.start("", false)
			time.Sleep(80 * time.Millisecond)
		}
		// If a holder gave before it could know of them all, the joins were separate.
		time.Sleep(150 * time.Millisecond)
		undisturbed = joiners == 1 || s.ledger.releases.Load() == quiet
	})
	if !undisturbed {
		return
	}
	if joiners > 1 {
		reached.mark("joiners came together")
	}
	s.checkFewest(moves, append(before, make([]int, joiners)...))
}

func (s *sim) plannedDrain() {
	if len(s.live) == 1 {
		return
	}
	n := s.remove()
	before := s.counts()
	moves := s.observe("drain", handoffPause, func() {
		n.Drain()
		check.OK(s.T, n.Wait())
	})
	s.checkFewest(moves, before)
}

func (s *sim) askerDies() {
	s.observe("an asker dies", time.Second+handoffPause, func() {
		n := s.start("", false)
		s.live = s.live[:len(s.live)-1]
		for range 100 {
			if time.Sleep(2 * time.Millisecond); s.asking(n) {
				reached.mark("an asker died")
				break
			}
		}
		n.Crash()
		time.Sleep(s.d)
	})
}

func (s *sim) asking(n *node) bool {
	return slices.ContainsFunc(s.operator.workers(), func(row refresher.Lease) bool {
		return refresher.ParseIdentity(row.Key).ID == n.ID && len(row.Worker.Wants) > 0
	})
}

// checkFewest compares the moves made with what the change in counts called for.
func (s *sim) checkFewest(moves int, before []int) {
	after, needed := s.counts(), 0
	if !s.unequal { // then the largest counts may as well go to those that had the most
		slices.Sort(before)
		slices.Sort(after)
	}
	for i := range after {
		needed += max(after[i]-before[i], 0)
	}
	if moves != needed {
		s.T.Fatalf("even and still: %d moves took the counts from %v to %v", moves, before, after)
	}
}
