package coordinator_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/fleet"
	"github.com/shardlease/shardlease/refresher"
	"github.com/shardlease/shardlease/refresher/memory"
)

func awaitRunning(f *fleet.Fleet, limit time.Duration, keys ...string) {
	f.T.Helper()
	f.Await("running "+strings.Join(keys, " "), limit, func() bool { return slices.Equal(slices.Sorted(maps.Keys(f.Holders())), keys) })
}

func TestKeysComeGoAndReturnWithTheirProgress(t *testing.T) {
	fleet.Run(t, 200, func(f *fleet.Fleet) {
		f.Handler = func(ctx context.Context, lease *coordinator.Lease) error {
			err := lease.Stage(func(p *coordinator.Progress) { p.Fields["tenures"] += "x" })
			<-ctx.Done()
			return err
		}
		workers := settled(f, "a", "b")
		all, fence := f.Specs(), f.Stored(k0).Counter

		f.SetSpecs(coordinator.Spec{Key: "new1"}, coordinator.Spec{Key: "new2"})
		awaitRunning(f, 2*d, "new1", "new2")
		f.AwaitCounts(d, 1, 1)
		check.Is(f.T, context.Cause(f.Tenures(k0)[0].Context), coordinator.ErrHandedOver)
		check.Equal(f.T, "retired", f.Stored(k0).Retired, true)

		f.SetSpecs(all[:2]...)
		workers[1].Refresh()
		awaitRunning(f, 4*poll, k0, fleet.Key(1))
		if lease := f.Stored(k0); lease.Counter <= fence || lease.Fields["tenures"] == "" {
			f.T.Fatalf("the key returned as %+v", lease)
		}
	})
}

func TestChildrenWaitForAllTheirParentsAndCountInNoShare(t *testing.T) {
	fleet.Run(t, 0, func(f *fleet.Fleet) {
		finish := map[string]chan struct{}{"p1": make(chan struct{}), "p2": make(chan struct{})}
		f.Handler = func(ctx context.Context, lease *coordinator.Lease) error {
			select {
			case <-finish[lease.Key()]:
				return coordinator.ErrFinished
			case <-ctx.Done():
				return nil
			}
		}
		parents := []string{"p1", "p2", "long gone"}
		f.SetSpecs(coordinator.Spec{Key: "c1", Parents: parents}, coordinator.Spec{Key: "c2", Parents: parents},
			coordinator.Spec{Key: "g", Parents: []string{"c1"}}, coordinator.Spec{Key: "p1"}, coordinator.Spec{Key: "p2"})
		workers := []*fleet.Worker{f.Start("a"), f.Start("b")}
		f.AwaitCounts(d, 1, 1)
		close(finish["p1"])
		time.Sleep(3 * d)
		awaitRunning(f, 0, "p2")
		status, err := coordinator.ReadStatus(f.T.Context(), f.Store, "")
		check.OK(f.T, err)
		check.Equal(f.T, "c1", status.Leases[0], coordinator.LeaseStatus{Key: "c1", State: "waiting", Detail: "for p2"})

		close(finish["p2"])
		awaitRunning(f, 2*poll+slack, "c1", "c2")
		time.Sleep(3 * d)
		check.Equal(f.T, "counts", f.Counts(), []int{1, 1})
		check.Equal(f.T, "tenures of a finished lease", len(f.Tenures("p1")), 1)
		healthy(f, workers...)
	})
}

func TestFailedDiscoveryRetiresNothingAndBadKeysAreNamed(t *testing.T) {
	fleet.Run(t, 2, func(f *fleet.Fleet) {
		var failing atomic.Bool
		w := f.Start("a", func(_ *fleet.Worker, cfg *coordinator.Config) {
			cfg.Discover = func(context.Context, string) ([]coordinator.Spec, error) {
				if failing.Load() {
					return nil, errors.New("source is down")
				}
				return f.Specs(), nil
			}
		})
		f.AwaitCounts(poll, 2)
		failing.Store(true)
		time.Sleep(3 * d)
		check.Equal(f.T, "named", w.Reports("", "source is down"), true)
		check.Equal(f.T, "counts", f.Counts(), []int{2})

		failing.Store(false)
		long := strings.Repeat("k", 600)
		f.SetSpecs(append(f.Specs(), coordinator.Spec{Key: long}, coordinator.Spec{Key: "good"},
			coordinator.Spec{Key: "x", Parents: []string{"y"}}, coordinator.Spec{Key: "y", Parents: []string{"x"}})...)
		awaitRunning(f, d+poll, "good", k0, fleet.Key(1))
		check.Equal(f.T, "named", []bool{w.Reports(long, "600 bytes"), w.Reports("x", "own descendant"), w.Reports("", "source is down")}, []bool{true, true, false})
	})
}

func TestOddKeysAndIDsWork(t *testing.T) {
	fleet.Run(t, 0, func(f *fleet.Fleet) {
		f.SetSpecs(coordinator.Spec{Key: "#"}, coordinator.Spec{Key: "~"}, coordinator.Spec{Key: "日本\n"})
		want := []string{"a", "a~ABCDEFGHIJ1", "é#\n/"}
		settled(f, want...)
		status, err := coordinator.ReadStatus(f.T.Context(), f.Store, "")
		check.OK(f.T, err)
		for i, w := range status.Workers {
			check.Equal(f.T, "worker", w, coordinator.WorkerStatus{ID: want[i], Key: w.Key, State: "active", Liveness: "unverified", Leases: 1})
		}
		for _, lease := range status.Leases {
			check.Equal(f.T, "owner", lease.Owner, f.Holders()[lease.Key].ID)
		}
	})
}

func TestWrongSettingsAreRefusedByName(t *testing.T) {
	long := strings.Repeat("x", 600)
	for words, spoil := range map[string]func(*coordinator.Config){
		"store":                      func(c *coordinator.Config) { c.Store = nil },
		"handler":                    func(c *coordinator.Config) { c.Handler = nil },
		"either Keys or Discover":    func(c *coordinator.Config) { c.Keys = nil },
		"lease key: it is empty":     func(c *coordinator.Config) { c.Keys = []string{"k", ""} },
		"limit is 512":               func(c *coordinator.Config) { c.Keys = []string{long} },
		"does not begin with":        func(c *coordinator.Config) { c.KeyPrefixes = []string{"other"} },
		`group "xxx`:                 func(c *coordinator.Config) { c.Group = long },
		`worker id "xxx`:             func(c *coordinator.Config) { c.WorkerID = long },
		"not UTF-8":                  func(c *coordinator.Config) { c.WorkerID = "\xff" },
		"exclusive id must be given": func(c *coordinator.Config) { c.Exclusive = true },
		"lease duration 10ns":        func(c *coordinator.Config) { c.LeaseDuration = 10 },
		"lease duration -1s":         func(c *coordinator.Config) { c.LeaseDuration = -time.Second },
		"handoff timeout":            func(c *coordinator.Config) { c.HandoffTimeout = -1 },
		"renewal mode":               func(c *coordinator.Config) { c.Renewal = 9 },
	} {
		handler, _ := leases()
		cfg := coordinator.Config{Store: &memory.Store{}, Handler: handler, Keys: []string{"k"}}
		spoil(&cfg)
		_, err := coordinator.New(cfg)
		check.Is(t, err, refresher.ErrInvalid, words)
	}
}

func TestAnEmptyListOfPrefixesIsAsNone(t *testing.T) {
	fleet.Run(t, 0, func(f *fleet.Fleet) {
		f.Start("a", func(_ *fleet.Worker, cfg *coordinator.Config) {
			cfg.Discover, cfg.Keys, cfg.KeyPrefixes = nil, []string{k0}, []string{}
		})
		awaitRunning(f, poll, k0)
	})
}
