package taker_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/refresher"
	"github.com/shardlease/shardlease/refresher/memory"
	"github.com/shardlease/shardlease/renewer"
)

const d = renewer.DefaultLeaseDuration

var leaseSpace = refresher.Space{Kind: refresher.Leases, Group: "default"}

// A mixed fleet shares a KCL table, on fake time.
type mixed struct {
	*testing.T
	memory.Store
	specs   []coordinator.Spec
	reports sync.Map
	moves   atomic.Int64 // changes of owner
	writes  atomic.Int64 // to leases
}

func (*mixed) Open(context.Context, ...refresher.Kind) (refresher.Traits, error) {
	return refresher.Traits{KCL: true}, nil
}

func (m *mixed) List(ctx context.Context, space refresher.Space, freshness refresher.Freshness) (refresher.Listing, error) {
	listing, err := m.Store.List(ctx, space, freshness)
	listing.KCLReports = map[string]int64{}
	for id, report := range m.reports.Range {
		listing.KCLReports[id.(string)] = report.(int64)
	}
	return listing, err
}

func (m *mixed) Swap(ctx context.Context, space refresher.Space, old, next refresher.Lease) error {
	err := m.Store.Swap(ctx, space, old, next)
	if err == nil && space == leaseSpace {
		if m.writes.Add(1); old.Owner != next.Owner {
			m.moves.Add(1)
		}
	}
	return err
}

func withMixed(t *testing.T, leases int, test func(*mixed)) {
	synctest.Test(t, func(t *testing.T) {
		m := &mixed{T: t}
		for i := range leases {
			m.specs = append(m.specs, coordinator.Spec{Key: fmt.Sprintf("k%02d", i)})
			check.OK(t, m.Create(t.Context(), leaseSpace, refresher.Lease{Key: m.specs[i].Key}))
		}
		test(m)
	})
}

func (m *mixed) background(run func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() { run(ctx) })
	stop = func() {
		cancel()
		wg.Wait()
	}
	m.Cleanup(stop)
	time.Sleep(1234 * time.Millisecond)
	return stop
}

func (m *mixed) startGo(id string, options coordinator.Options) (stop func()) {
	options.WorkerID, options.Logger = id, zap.NewNop()
	c, err := coordinator.New(coordinator.Config{
		Store: m, Options: options, Forget: func(string, coordinator.Progress) bool { return true },
		Discover: func(context.Context, string) ([]coordinator.Spec, error) { return m.specs, nil },
		Handler: func(ctx context.Context, _ *coordinator.Lease) error {
			<-ctx.Done()
			return nil
		},
	})
	check.OK(m, err)
	return m.background(func(ctx context.Context) { check.OK(m, c.Run(ctx)) })
}

func (m *mixed) rows() []refresher.Lease {
	listing, _ := refresher.New(m, leaseSpace, d).List(context.Background(), refresher.Consistent)
	return listing.Leases
}

func (m *mixed) counts() map[string]int {
	counts := map[string]int{}
	for _, row := range m.rows() {
		if !row.Closed() {
			counts[refresher.ParseIdentity(row.Owner).ID]++
		}
	}
	return counts
}

// settled waits, and then checks that nothing moves any more.
func (m *mixed) settled(wait time.Duration) map[string]int {
	m.Helper()
	time.Sleep(wait)
	moves := m.moves.Load()
	time.Sleep(8 * d)
	check.Equal(m, fmt.Sprint("moves after settling at ", m.counts()), m.moves.Load()-moves, 0)
	return m.counts()
}

func (m *mixed) expectEven(wait time.Duration, ids ...string) {
	m.Helper()
	counts := m.settled(wait)
	check.Equal(m, "owners", slices.Sorted(maps.Keys(counts)), ids)
	values := slices.Collect(maps.Values(counts))
	check.Equal(m, fmt.Sprint(counts, " is even"), slices.Max(values)-slices.Min(values) <= 1, true)
}

func TestRollingMigrationFromKCL2AndBack(t *testing.T) {
	for _, leases := range []int{4, 7, 13} {
		withMixed(t, leases, func(m *mixed) {
			j1, j2 := m.startKCL2("j1"), m.startKCL2("j2")
			time.Sleep(10 * d)
			a := m.startGo("a", coordinator.Options{Weight: 5})
			m.expectEven(d, "a", "j1", "j2")
			b := m.startGo("b", coordinator.Options{})
			m.expectEven(3*d, "a", "b", "j1", "j2")
			j1()
			j2()
			m.expectEven(3*d, "a", "b")
			m.startKCL2("j3")
			m.expectEven(8*d, "a", "b", "j3")
			a()
			m.expectEven(8*d, "b", "j3")
			b()
			m.expectEven(5*d, "j3")
		})
	}
}

func TestFinishedLeasesThatKCL2CountsDoNotStarveIt(t *testing.T) {
	for _, finished := range []int{1, 8, 20} {
		withMixed(t, 8+finished, func(m *mixed) {
			for i, row := range m.rows()[:finished] {
				m.specs[i+8].Parents = []string{row.Key}
				next := row
				next.Checkpoint.Position = refresher.ShardEnd
				check.OK(m, m.Swap(m.Context(), leaseSpace, row, next))
			}
			m.startGo("a", coordinator.Options{})
			m.startKCL2("j1")
			m.startKCL2("j2")
			m.expectEven(30*d, "a", "j1", "j2")
		})
	}
}

func TestRollingMigrationFromKCL3AndBack(t *testing.T) {
	for _, leases := range []int{4, 7, 13} {
		withMixed(t, leases, func(m *mixed) {
			j1 := m.startKCL3("j1", true)
			time.Sleep(4 * d)
			a, b := m.startGo("a", coordinator.Options{}), m.startGo("b", coordinator.Options{})
			m.expectEven(d, "a", "b", "j1")
			j1()
			m.expectEven(3*d, "a", "b")
			m.startKCL3("j2", true)
			m.startKCL3("j3", false)
			m.expectEven(8*d, "a", "b", "j2", "j3")
			a()
			check.Equal(m, "b's leases", m.settled(6 * d)["b"], (leases+2)/3)
			b()
			check.Equal(m, "free leases", m.settled(3 * d)[""], 0)
		})
	}
}

func TestKCL3WorkerThatRestartsUnderItsIDGetsItsShareSoon(t *testing.T) {
	withMixed(t, 8, func(m *mixed) {
		j := m.startKCL3("j", true)
		time.Sleep(4 * d)
		m.startGo("a", coordinator.Options{})
		time.Sleep(4 * d)
		j()
		time.Sleep(4 * d)
		m.startKCL3("j", true)
		m.expectEven(8*d, "a", "j")
	})
}

func TestExclusiveWorkerPicksUpItsKCLNamesakesRunnableLeasesAtOnce(t *testing.T) {
	prepare := func(m *mixed) {
		for i, row := range m.rows() {
			next := row
			next.Owner, next.Counter = "j", 5
			next.Parents, next.HandoffFrom = map[int][]string{1: {"k00"}}[i], map[int]string{2: "other"}[i]
			check.OK(m, m.Swap(m.Context(), leaseSpace, row, next))
		}
	}
	want := []string{"k00", "k03", "k04", "k05"}
	withMixed(t, 6, func(m *mixed) {
		prepare(m)
		r, err := renewer.New(renewer.Config{Store: m, WorkerID: "j", Exclusive: true})
		check.OK(m, err)
		check.OK(m, r.Initialize(m.Context()))
		check.Equal(m, "held", r.HeldKeys(), want)
		check.OK(m, r.Leave(m.Context()))
	})
	withMixed(t, 6, func(m *mixed) {
		prepare(m)
		m.startGo("j", coordinator.Options{Exclusive: true})
		var held []string
		for _, row := range m.rows() {
			if !refresher.IsKCLWorker(row.Owner) {
				held = append(held, row.Key)
			}
		}
		check.Equal(m, "held", held, want)
	})
}

func TestHowKCL3DividesItsPartIsLeftToIt(t *testing.T) {
	withMixed(t, 12, func(m *mixed) {
		for i, row := range m.rows() {
			m.write(row, []string{"j1", "j2"}[min(i/2, 1)])
		}
		m.startKCL3("j1", true)
		m.startKCL3("j2", false)
		m.startGo("a", coordinator.Options{})
		check.Equal(m, "counts", m.settled(6*d), map[string]int{"a": 4, "j1": 2, "j2": 6})
	})
}

func TestKCL3WorkerThatPicksNothingUpIsNotGivenLeasesAgainAndAgain(t *testing.T) {
	withMixed(t, 4, func(m *mixed) {
		m.startGo("a", coordinator.Options{})
		m.startJava("j", d, func(*java) { m.reports.Store("j", time.Now().Unix()) })
		check.Equal(m, "counts", m.settled(20*d), map[string]int{"a": 4})
		check.Equal(m, "moves: four takes, and twice two each of giving, expiring and taking", m.moves.Load(), 16)
	})
}

func TestKCL3HandoffIsLeftAloneUnlessBothWorkersDie(t *testing.T) {
	withMixed(t, 2, func(m *mixed) {
		for _, row := range m.rows() {
			next := row
			next.Owner, next.HandoffFrom = "new", "old"
			check.OK(m, m.Swap(m.Context(), leaseSpace, row, next))
		}
		old := m.startJava("old", d/3, func(j *java) {
			for _, row := range j.rows() {
				j.write(row, row.Owner)
			}
		})
		m.startGo("a", coordinator.Options{})
		check.Equal(m, "counts", m.settled(0), map[string]int{"new": 2})
		old()
		check.Equal(m, "counts", m.settled(3*d), map[string]int{"a": 2})
		check.Equal(m, "the handoff", m.rows()[0].HandoffFrom, "")
	})
}

func TestKCL3HasTimeToFindALeaseThatItWasAssigned(t *testing.T) {
	withMixed(t, 2, func(m *mixed) {
		m.startGo("a", coordinator.Options{})
		m.write(m.rows()[0], "j")
		time.Sleep(d / 3) // a has noticed
		time.Sleep(3 * d / 2)
		check.Equal(m, "counts", m.counts(), map[string]int{"a": 1, "j": 1})
		time.Sleep(d)
		check.Equal(m, "counts", m.counts(), map[string]int{"a": 2})
	})
}

func TestPerLeaseRenewalIsTurnedOffWorkerByWorker(t *testing.T) {
	withMixed(t, 6, func(m *mixed) {
		off := coordinator.Options{Renewal: renewer.PerWorker}
		a, b := m.startGo("a", coordinator.Options{}), m.startGo("b", coordinator.Options{})
		m.startGo("c", off)
		a()
		m.expectEven(d, "b", "c")
		off.Weight = 3
		m.startGo("d", off)
		b()
		check.Equal(m, "counts", m.settled(d)["d"] > 3, true)
		writes := m.writes.Load()
		time.Sleep(8 * d)
		check.Equal(m, "writes to leases", m.writes.Load()-writes, 0)

		// A forgotten Java worker finds every lease expired, but only once.
		m.startKCL2("j")
		m.expectEven(20*d, "c", "d", "j")
	})
}
