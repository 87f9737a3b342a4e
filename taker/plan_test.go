package taker_test

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"testing"

	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/refresher"
	"github.com/shardlease/shardlease/taker"
)

// The properties are seeded, unless the command line says otherwise.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "2000", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	goleak.VerifyTestMain(m)
}

type fleet struct {
	workers []taker.Worker
	leases  []taker.Lease
}

func drawFleet(t *rapid.T) fleet {
	var f fleet
	standings := []taker.Standing{taker.Open, taker.Open, taker.Open, taker.Full, taker.Leaving, taker.Silent}
	for w := range rapid.IntRange(1, 8).Draw(t, "workers") {
		f.workers = append(f.workers, taker.Worker{Key: fmt.Sprint("w", w), Standing: rapid.SampledFrom(standings).Draw(t, "standing")})
	}
	f.workers[rapid.IntRange(0, len(f.workers)-1).Draw(t, "open")].Standing = taker.Open
	for l := range rapid.IntRange(0, 60).Draw(t, "leases") {
		lease := taker.Lease{Key: fmt.Sprintf("k%02d", l)}
		if w := rapid.IntRange(-1, len(f.workers)-1).Draw(t, "holder"); w >= 0 {
			lease.Holder = f.workers[w].Key
		}
		f.leases = append(f.leases, lease)
	}
	return f
}

func (f fleet) counts() []int {
	counts := make([]int, len(f.workers))
	for _, lease := range f.leases {
		if w := f.index(lease.Holder); w >= 0 {
			counts[w]++
		}
	}
	return counts
}

func (f fleet) index(worker string) int {
	return slices.IndexFunc(f.workers, func(w taker.Worker) bool { return w.Key == worker })
}

func (f fleet) lease(key string) *taker.Lease {
	return &f.leases[slices.IndexFunc(f.leases, func(l taker.Lease) bool { return l.Key == key })]
}

// oracle balances one lease at a time, always from the fullest to the emptiest.
// It returns the counts, and how many leases had to leave a holder.
func (f fleet) oracle() (counts []int, moves int) {
	counts = f.counts()
	emptiest := func() int {
		best := -1
		for w, worker := range f.workers {
			if worker.Standing == taker.Open && (best < 0 || counts[w] < counts[best]) {
				best = w
			}
		}
		return best
	}
	for _, lease := range f.leases {
		if w := f.index(lease.Holder); w < 0 {
			counts[emptiest()]++
		} else if f.workers[w].Standing == taker.Leaving {
			counts[w]--
			counts[emptiest()]++
			moves++
		}
	}
	for {
		fullest := emptiest()
		for w, worker := range f.workers {
			if worker.Standing != taker.Silent && counts[w] > counts[fullest] {
				fullest = w
			}
		}
		if counts[fullest]-counts[emptiest()] <= 1 {
			return counts, moves
		}
		counts[emptiest()]++
		counts[fullest]--
		moves++
	}
}

// agrees checks the end state against the oracle's, and that nothing more would move.
func (f fleet) agrees(t *rapid.T, moves int, wantCounts []int, wantMoves int) {
	if got := slices.Sorted(slices.Values(f.counts())); !slices.Equal(got, slices.Sorted(slices.Values(wantCounts))) || moves != wantMoves {
		t.Fatalf("counts %v after %d moves, want %v after %d", f.counts(), moves, wantCounts, wantMoves)
	}
	f.still(t)
}

func (f fleet) still(t *rapid.T) {
	for _, again := range taker.Plan(f.workers, f.leases).Moves {
		if len(again.Take)+len(again.Ask) > 0 {
			t.Fatalf("a settled fleet plans %+v", again)
		}
	}
}

func TestPlansMadeTogetherBalanceWithTheFewestMoves(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f := drawFleet(t)
		wantCounts, wantMoves := f.oracle()
		claimed, moves := map[string]string{}, 0
		for w, worker := range f.workers {
			plan := taker.Plan(f.workers, f.leases).Moves[w]
			wants := plan.Ask
			for _, key := range plan.Take {
				wants = append(wants, refresher.Want{Key: key})
			}
			for _, want := range wants {
				if claimed[want.Key] != "" || f.lease(want.Key).Holder != want.Holder || worker.Standing != taker.Open {
					t.Fatalf("%s may not have %+v", worker.Key, want)
				}
				claimed[want.Key] = worker.Key
			}
			moves += len(plan.Ask)
		}
		for key, worker := range claimed {
			f.lease(key).Holder = worker
		}
		f.agrees(t, moves, wantCounts, wantMoves)
	})
}

// Workers plan, holders grant and askers take, in any order and at any pace.
func TestPlansMadeAtDifferentTimesDoToo(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f := drawFleet(t)
		wantCounts, wantMoves := f.oracle()
		moves := 0
		step := func(w, pace int) {
			me := &f.workers[w]
			plan := taker.Plan(f.workers, f.leases).Moves[w]
			me.Wants = plan.Ask
			for _, key := range plan.Take[:min(pace, len(plan.Take))] {
				f.lease(key).Holder = me.Key
			}
			for i, held := range f.counts() {
				f.workers[i].Held = held
			}
			grants := taker.Grants(f.workers, len(f.leases), w, func(g taker.Grant) bool { return f.lease(g.Key).Holder == me.Key })
			for _, grant := range grants[:min(pace, len(grants))] {
				f.lease(grant.Key).Holder = ""
				moves++
			}
		}
		for range rapid.IntRange(0, 60).Draw(t, "steps") {
			step(rapid.IntRange(0, len(f.workers)-1).Draw(t, "worker"), rapid.IntRange(0, 3).Draw(t, "pace"))
		}
		for i := range 3 * len(f.workers) {
			step(i%len(f.workers), len(f.leases))
		}
		f.agrees(t, moves, wantCounts, wantMoves)
	})
}

func holding(counts map[string]int) (leases []taker.Lease) {
	for _, holder := range slices.Sorted(maps.Keys(counts)) {
		for range counts[holder] {
			leases = append(leases, taker.Lease{Key: fmt.Sprintf("k%06d", len(leases)), Holder: holder})
		}
	}
	return leases
}

func TestHeirGetsItsLeasesBackEvenTheExtraOne(t *testing.T) {
	workers := []taker.Worker{{Key: "a"}, {Key: "z"}}
	leases := append(holding(map[string]int{"a": 1}), taker.Lease{Key: "x", Heir: "z"}, taker.Lease{Key: "y", Heir: "z"})
	check.Equal(t, "plan", taker.Plan(workers, leases), taker.Result{Moves: []taker.Moves{{}, {Take: []string{"x", "y"}}}, Total: 3})
}

func TestKCLWorkersAreStolenFromAndOutsidersLeftAlone(t *testing.T) {
	workers := []taker.Worker{{Key: "go"}, {Key: "java", Standing: taker.Foreign}}
	check.Equal(t, "plan", taker.Plan(workers, holding(map[string]int{"java": 5, "outsider": 9})),
		taker.Result{Moves: []taker.Moves{{Take: []string{"k000003", "k000004"}}, {}}, Total: 2})
}

func TestGrantsDoNotOvershootForWantsMadeBeforeAnotherJoined(t *testing.T) {
	var wants []refresher.Want
	for i := range 6 {
		wants = append(wants, refresher.Want{Key: fmt.Sprint(i), Holder: "a"})
	}
	always := func(taker.Grant) bool { return true }
	workers := []taker.Worker{{Key: "a", Held: 12}, {Key: "b", Wants: wants}, {Key: "c"}}
	check.Equal(t, "to an asker up to its share", len(taker.Grants(workers, 12, 0, always)), 4)
	workers = []taker.Worker{{Key: "a", Held: 5}, {Key: "b", Wants: wants}, {Key: "c", Held: 7}}
	check.Equal(t, "from a holder down to its share", len(taker.Grants(workers, 12, 0, always)), 1)
}

func BenchmarkPlan(b *testing.B) {
	for _, size := range []struct{ leases, workers int }{{64, 5}, {1000, 20}, {100_000, 1000}} {
		b.Run(fmt.Sprintf("%d leases on %d workers", size.leases, size.workers), func(b *testing.B) {
			var workers []taker.Worker
			counts := map[string]int{}
			for w := range size.workers {
				workers = append(workers, taker.Worker{Key: fmt.Sprintf("w%04d", w)})
				if w < size.workers/2 {
					counts[workers[w].Key] = size.leases / (size.workers / 2)
				}
			}
			leases := holding(counts)
			for b.Loop() {
				taker.Plan(workers, leases)
			}
		})
	}
}
