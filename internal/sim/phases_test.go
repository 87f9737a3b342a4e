package sim

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/shardlease/shardlease/health"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/fleet"
	"github.com/shardlease/shardlease/refresher"
	"github.com/shardlease/shardlease/renewer"
)

// chaos throws every fault at the fleet. The safety checks run throughout.
func (s *sim) chaos() {
	s.network.faulty.Store(true)
	for range pick(s.script, 1, 3, 5, 8, 13, 20) {
		s.addKey()
	}
	for range 1 + s.script.intN(4) {
		s.start("", false)
	}
	ctx, stop := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop()
	resets, drains := s.operator.dice.odds(0.3), s.operator.dice.odds(0.4)
	if s.script.odds(0.4) && s.Options.Renewal == renewer.PerLease {
		wg.Go(func() { s.runKCL(ctx) })
	} else if resets && !s.shardLike { // KCL would not pause, and an expired key cannot be read again
		s.operator.repeat(ctx, s.operator.reset)
	}
	if drains {
		s.operator.repeat(ctx, s.operator.drain)
	}
	gap, length := pick(s.script, s.d/4, s.d, 3*s.d), 12*s.d
	if s.Options.BalanceByLoad { // trades need steady loads
		gap, length = 6*s.d, 40*s.d
	}
	events := []func(){s.join, s.drain, s.crash, s.restart, s.twin, s.freeze, s.cutOff, s.cutOff, s.reshard}
	if s.shardLike {
		events = append(events, s.reshard, s.expireKey)
	} else {
		events = append(events, s.dropOrRestoreKey)
	}
	if s.pooled {
		events = append(events, s.changePrefixes, s.changePrefixes)
	}
	for end := time.Now().Add(length); time.Now().Before(end); {
		time.Sleep(s.script.between(0, gap))
		pick(s.script, events...)()
	}
}

func (s *sim) join() {
	if len(s.live) < 6 {
		s.start("", false)
	}
}

func (s *sim) drain() {
	s.join()
	s.remove().Drain()
}

func (s *sim) crash() {
	if len(s.live) > 1 {
		s.remove().Crash()
	}
}

func (s *sim) restart() {
	n := s.remove()
	n.Crash()
	time.Sleep(s.script.between(0, s.d/2))
	alone := !slices.ContainsFunc(s.Workers(), func(w *fleet.Worker) bool { return w.ID == n.ID && !w.Crashed() })
	if s.script.odds(0.5) && alone {
		s.start(n.ID, true)
	} else {
		s.start(n.ID, false)
	}
}

// twin starts a second process with a live worker's id, and soon stops it.
func (s *sim) twin() {
	original, lasts := pick(s.script, s.live...), s.script.between(0, s.d)
	if original.Options.Exclusive {
		return
	}
	s.start(original.ID, false)
	twin := s.live[len(s.live)-1]
	s.live = s.live[:len(s.live)-1]
	time.Sleep(lasts)
	pick(s.script, twin.Drain, twin.Crash)()
}

// changePrefixes moves a worker to another pool. In one of them it has no key to work on.
func (s *sim) changePrefixes() {
	n, prefixes := pick(s.script, s.live...), pick(s.script, []string{"k"}, []string{"k", "unused"}, []string{"unused"})
	s.Note("%s changes its prefixes to %q", n.Name, prefixes)
	reached.mark("a worker changed its prefixes")
	check.OK(s.T, n.SetKeyPrefixes(prefixes...))
	n.prefixes = prefixes
}

// keepOneOutOfScope gives the keys back to every worker but, for a while, one. That one must give up all that it holds.
func (s *sim) keepOneOutOfScope() {
	var idle *node
	for _, n := range s.live {
		switch {
		case !s.pooled || slices.Contains(n.prefixes, "k"):
		case idle == nil:
			idle = n
		default:
			check.OK(s.T, n.SetKeyPrefixes("k"))
		}
	}
	if idle != nil {
		s.Await("even and still: leases out of scope are given up", 6*s.d, func() bool {
			return s.counts()[slices.Index(s.live, idle)] == 0
		})
		check.OK(s.T, idle.SetKeyPrefixes("k"))
	}
}

func (s *sim) freeze() {
	n, length := pick(s.script, s.live...), s.script.between(0, 3*s.d)
	s.Note("%s freezes for %v", n.Name, length)
	n.change(func(c *condition) { c.frozenUntil = time.Now().Add(length) })
}

func (s *sim) drawOutage(only refresher.Kind) outage {
	o := outage{
		Only: only, Hangs: s.script.odds(0.5), Holds: s.script.odds(0.4),
		until: time.Now().Add(s.script.between(0, 3*s.d)),
	}
	o.Reads = s.script.odds(0.6)
	o.Writes = s.script.odds(0.6) || !o.Reads
	return o
}

func (s *sim) cutOff() {
	o := s.drawOutage(pick(s.script, "", refresher.Leases, refresher.Roster))
	victims := s.live
	if s.script.odds(0.7) {
		victims = []*node{pick(s.script, s.live...)}
	}
	for _, n := range victims {
		s.Note("outage for %s: %v", n.Name, o)
		n.change(func(c *condition) { c.outage = o })
	}
}

func (s *sim) heal() {
	s.Note("healed")
	s.network.faulty.Store(false)
	s.work.healedOnce.Do(func() { close(s.work.healed) })
	for _, n := range s.live {
		n.change(func(c *condition) { *c = condition{} })
	}
}

// replaceGivenUp restarts workers whose start-up failed, as a supervisor would.
func (s *sim) replaceGivenUp() {
	for _, n := range slices.Clone(s.live) {
		if n.Stopped() {
			check.Equal(s.T, n.Name+" stopped by itself, but never joined", n.Wait() != nil && !n.joined(), true)
			s.live = slices.DeleteFunc(s.live, func(other *node) bool { return other == n })
			s.start("", false)
		}
	}
}

// limp checks promise 5 while one worker stays broken.
func (s *sim) limp() {
	s.heal()
	s.operator.finish()
	if s.pooled {
		s.operator.undrainAll() // the checks know only of one pool's rule for standing by
	}
	time.Sleep(s.d)
	s.Await("start-ups to be over", 3*s.d, func() bool {
		return !slices.ContainsFunc(s.live, func(n *node) bool { return !n.joined() && !n.Stopped() })
	})
	s.replaceGivenUp()
	s.keepOneOutOfScope()
	if s.script.odds(0.5) {
		return
	}
	lame := s.start("", false)
	s.Await("joining", s.d, lame.joined)
	forever := time.Now().Add(time.Hour)
	c := pick(s.script,
		condition{outage: outage{Writes: true, Only: refresher.Leases, until: forever}},
		condition{outage: outage{Reads: true, Writes: true, Only: refresher.Leases, until: forever}},
		condition{outage: outage{Reads: true, until: forever}},
		condition{handlersErr: errors.New("simulated")},
	)
	s.Note("%s stays broken: %v %v", lame.Name, c.outage, c.handlersErr)
	lame.change(func(current *condition) { *current = c })
	s.start("", false)
	s.live[0].Crash()
	s.live = s.live[1:]

	s.Await("nothing stuck in silence", 16*s.d, func() bool {
		holders, named := s.Holders(), false
		for _, lease := range s.runnable() {
			if holders[lease.Key] != nil {
				continue
			}
			// A free lease is left free only for want of room.
			if named = true; !s.named(lease.Key) || s.vacant(lease) && s.room(lame) {
				return false
			}
		}
		if named {
			reached.mark("a lease was named and not worked on")
		}
		return true
	})
	s.heal()
}

// converge checks promise 6: the fleet comes to rest, even and healthy, and stays so.
func (s *sim) converge() {
	var since time.Time
	last := ""
	s.Await("even and still", 20*s.d, func() bool {
		why := s.unsettled()
		if why != last && why != "" {
			s.Note("not at rest: %s", why)
		}
		last = why
		if moves, _ := s.Moves(since); why != "" || moves > 0 || since.IsZero() {
			since = time.Now().Add(1)
		}
		return time.Since(since) > 4*s.d
	})
	if len(s.operator.standingBy(len(s.runnable()))) > 0 {
		reached.mark("a drained worker stood by")
	}
}

// unsettled says what is keeping the fleet from rest, or "".
func (s *sim) unsettled() string {
	holders, runnable := s.Holders(), s.runnable()
	counts := s.counts()
	for i, quota := range s.quotas(len(runnable)) {
		if math.Abs(float64(counts[i])-quota) >= 1 {
			return fmt.Sprintf("%s holds %d with a quota of %.2f", s.live[i].Name, counts[i], quota)
		}
	}
	for _, lease := range runnable {
		if w := holders[lease.Key]; w == nil && (s.room(nil) || !s.named(lease.Key)) || w != nil && refresher.ParseIdentity(lease.Owner).ID != w.ID {
			return fmt.Sprintf("%s has owner %q and is not being run by it", lease.Key, lease.Owner)
		}
		delete(holders, lease.Key)
	}
	if len(holders) > 0 {
		return "a lease is being run that should not be"
	}
	for _, n := range s.live {
		for _, problem := range n.Health() {
			if s.room(nil) || problem.Key == "" {
				return fmt.Sprintf("%s reports %+v", n.Name, problem)
			}
		}
	}
	return ""
}

// runnable returns the keys that should be running, as stored.
func (s *sim) runnable() (leases []refresher.Lease) {
	listing, err := s.Rows(refresher.Leases).List(context.Background(), refresher.Consistent)
	check.OK(s.T, err)
	finished := func(key string) bool {
		lease, _ := listing.Find(key)
		return lease.Finished()
	}
	for _, spec := range s.Specs() {
		lease, _ := listing.Find(spec.Key)
		if lease.Key = spec.Key; !lease.Finished() && !slices.ContainsFunc(spec.Parents, func(p string) bool { return !finished(p) }) {
			leases = append(leases, lease)
		}
	}
	return leases
}

func (s *sim) vacant(lease refresher.Lease) bool {
	owner, err := s.Rows(refresher.Roster).Get(context.Background(), lease.Owner)
	return err != nil || owner.Owner == ""
}

func (s *sim) named(key string) bool {
	return slices.ContainsFunc(s.live, func(n *node) bool {
		return slices.ContainsFunc(n.Health(), func(p health.Problem) bool { return p.Key == key })
	})
}

// room reports whether any worker but one could hold another lease.
func (s *sim) room(except *node) bool {
	for i, count := range s.counts() {
		if n := s.live[i]; n != except && (n.Options.MaxLeases == 0 || count < n.Options.MaxLeases) {
			return true
		}
	}
	return false
}

func (s *sim) counts() []int {
	counts := make([]int, len(s.live))
	for _, holder := range s.Holders() {
		if i := slices.IndexFunc(s.live, func(n *node) bool { return n.Worker == holder }); i >= 0 {
			counts[i]++
		}
	}
	return counts
}

// quotas are the exact shares, found without the planner.
func (s *sim) quotas(total int) []float64 {
	quotas := make([]float64, len(s.live))
	capped, idle := map[int]bool{}, s.operator.standingBy(total)
	for i, n := range s.live {
		if idle[n] {
			capped[i] = true
		}
	}
	for {
		left, weights, before := float64(total), 0.0, len(capped)
		for i, n := range s.live {
			if capped[i] {
				left -= quotas[i]
			} else {
				weights += float64(max(n.Options.Weight, 1))
			}
		}
		for i, n := range s.live {
			if limit := float64(n.Options.MaxLeases); !capped[i] {
				if quotas[i] = left * float64(max(n.Options.Weight, 1)) / weights; limit > 0 && quotas[i] >= limit {
					quotas[i], capped[i] = limit, true
				}
			}
		}
		if len(capped) == before {
			return quotas
		}
	}
}
