package directory_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/directory"
	"github.com/shardlease/shardlease/internal/bench"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/internal/testkit/fleet"
	"github.com/shardlease/shardlease/refresher"
	"github.com/shardlease/shardlease/renewer"
)

// Every duration in these tests is on fake time.
const (
	d = renewer.DefaultLeaseDuration
	// soon is a poll of the roster and the calls that follow.
	soon = 1300 * time.Millisecond
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func address(id string) map[string]string { return map[string]string{"address": id + ":80"} }

func start(f *fleet.Fleet, id string) *fleet.Worker {
	f.Options.Attributes = address(id)
	return f.Start(id)
}

// A client is an outsider whose store refuses to write.
type client struct {
	*directory.Directory
	fleet *fleet.Fleet
	down  atomic.Bool
	lists atomic.Int32 // of the leases
	// polled, unless nil, answers every read that may be stale.
	polled atomic.Pointer[refresher.Listing]

	mu     sync.Mutex
	view   directory.View
	err    error
	events []string
}

func newClient(f *fleet.Fleet) *client {
	c, store := &client{fleet: f}, &faulty.Store{Inner: f.Store}
	store.Set(func(_ context.Context, call faulty.Call) error {
		if call.Writes() {
			f.T.Errorf("the directory wrote to %v", call.Space)
		}
		if c.down.Load() {
			return faulty.ErrInjected
		}
		if call.Op == faulty.List && call.Space.Kind == refresher.Leases {
			c.lists.Add(1)
		}
		if stale := c.polled.Load(); stale != nil && call.Freshness == refresher.Eventual {
			*call.Listing = *stale
			return nil
		}
		return f.Apply(nil, call)
	})
	var err error
	c.Directory, err = directory.New(store, "")
	check.OK(f.T, err)
	return c
}

// watch also checks that no holder is ever seen without its address.
func watch(f *fleet.Fleet) *client {
	c := newClient(f)
	go func() {
		for view, err := range c.Watch(f.T.Context()) {
			c.mu.Lock()
			c.view, c.err = view, err
			for _, e := range view.Events {
				c.events = append(c.events, strings.TrimSpace(fmt.Sprint(e.Worker.ID, " ", e.Kind, " ", e.Key)))
				if e.Kind == directory.Taken && e.Worker.Attributes == nil && e.Worker.ID != "java" {
					f.T.Errorf("%s holds %s and has no attributes", e.Worker.ID, e.Key)
				}
			}
			c.mu.Unlock()
		}
	}()
	return c
}

// latest returns the view and its error, and the events since the last call.
func (c *client) latest() (view directory.View, events string, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	events, c.events = strings.Join(c.events, ", "), nil
	return c.view, events, c.err
}

func (c *client) saw(want string) {
	c.fleet.T.Helper()
	_, events, _ := c.latest()
	check.Equal(c.fleet.T, "events", events, want)
}

// agrees checks that the view has each key with the worker that is running it.
func (c *client) agrees() {
	c.fleet.T.Helper()
	view, _, err := c.latest()
	check.OK(c.fleet.T, err)
	for key, want := range c.fleet.Holders() {
		got, _ := view.Holder(key)
		check.Equal(c.fleet.T, "holder of "+key, got.Attributes, address(want.ID))
	}
}

func TestLookingUpWorkersAndHolders(t *testing.T) {
	fleet.Run(t, 4, func(f *fleet.Fleet) {
		t, c := f.T, newClient(f)
		b, a := start(f, "b"), start(f, "a")
		f.AwaitCounts(d, 2, 2)
		workers, err := c.Workers(t.Context())
		check.OK(t, err)
		check.Equal(t, "workers", workers, []directory.Worker{
			{ID: "a", Key: workers[0].Key, Attributes: address("a")}, {ID: "b", Key: workers[1].Key, Attributes: address("b")},
		})
		for key, want := range f.Holders() {
			got, err := c.Holder(t.Context(), key)
			check.OK(t, err)
			check.Equal(t, "holder", got, directory.Worker{ID: want.ID, Key: f.Stored(key).Owner, Attributes: address(want.ID)})
		}
		check.Equal(t, "listings of the leases", c.lists.Load(), 0)
		_, err = c.Holder(t.Context(), "missing")
		check.Is(t, err, directory.ErrNoHolder, `"missing"`)
		check.Is(t, err, refresher.ErrNotFound)
		_, err = c.Holder(t.Context(), "")
		check.Is(t, err, refresher.ErrInvalid)

		// A worker is ended while rows still name it.
		a.Crash()
		b.Crash()
		row, err := f.Rows(refresher.Roster).Get(t.Context(), f.Stored(fleet.Key(0)).Owner)
		check.OK(t, err)
		check.OK(t, f.Rows(refresher.Roster).Handle(row).Evict(t.Context()))
		_, err = c.Holder(t.Context(), fleet.Key(0))
		check.Is(t, err, directory.ErrNoHolder)
		workers, err = c.Workers(t.Context())
		check.OK(t, err)
		check.Equal(t, "workers", len(workers), 1)

		c.down.Store(true)
		_, err = c.Holder(t.Context(), fleet.Key(0))
		check.Is(t, err, refresher.ErrUnavailable)
	})
}

func TestEventsFromJoinToDeath(t *testing.T) {
	fleet.Run(t, 1, func(f *fleet.Fleet) {
		c := watch(f)
		time.Sleep(d + soon/4)
		c.saw("")
		a := start(f, "a")
		time.Sleep(2 * soon)
		c.saw("a joined, a taken k000")
		b := start(f, "b")
		time.Sleep(d)
		c.saw("b joined")

		check.OK(f.T, b.SetAttributes(map[string]string{"zone": "é\n"}))
		time.Sleep(soon)
		view, events, _ := c.latest()
		check.Equal(f.T, "events", events, "b changed")
		check.Equal(f.T, "attributes", view.Workers[1].Attributes, map[string]string{"zone": "é\n"})

		a.Drain()
		check.OK(f.T, a.Wait())
		time.Sleep(soon)
		_, events, _ = c.latest()
		check.Contains(f.T, events, "b taken k000", "a left")

		// Nobody is left to end it.
		b.Crash()
		time.Sleep(d / 2)
		c.saw("")
		time.Sleep(d/2 + 2*soon)
		c.saw("b freed k000, b left")
	})
}

func TestViewFollowsJoinsCrashesAndRetirements(t *testing.T) {
	fleet.Run(t, 12, func(f *fleet.Fleet) {
		c := watch(f)
		settle := func(counts ...int) {
			f.AwaitCounts(2*d, counts...)
			time.Sleep(soon)
			c.agrees()
		}
		a := start(f, "a")
		settle(12)
		start(f, "b")
		start(f, "c")
		settle(4, 4, 4)
		a.Crash()
		settle(6, 6)
		f.SetSpecs(f.Specs()[2:]...)
		settle(5, 5)
		view, _, _ := c.latest()
		_, held := view.Holder(fleet.Key(0))
		check.Equal(f.T, "a retired key is held", held, false)
	})
}

func TestReleaseThatLandsLateIsSeenThoughTheRosterSaysNoMore(t *testing.T) {
	fleet.Run(t, 1, func(f *fleet.Fleet) {
		c, a := watch(f), start(f, "a")
		time.Sleep(d)
		c.saw("a joined, a taken k000")
		a.Store.Set(faulty.FailIf(faulty.ErrInjected, func(c faulty.Call) bool { return c.Writes() && c.Space.Kind == refresher.Leases }))
		f.SetSpecs()
		check.OK(f.T, a.SetKeyPrefixes("other/"))
		time.Sleep(d / 2)
		c.saw("")
		a.Store.Set(nil)
		time.Sleep(d)
		c.saw("a freed k000")
	})
}

func TestRowThatDisagreesForGoodIsListedLessAndLessOften(t *testing.T) {
	fleet.Run(t, 0, func(f *fleet.Fleet) {
		_, err := f.Rows(refresher.Roster).Create(f.T.Context(), refresher.Lease{Key: "a", Owner: "self", Worker: &refresher.Worker{Duration: time.Hour, Digest: 1}})
		check.OK(f.T, err)
		c := watch(f)
		time.Sleep(2 * time.Minute)
		if lists := c.lists.Load(); lists < 5 || lists > 10 {
			f.T.Errorf("%d listings in two minutes", lists)
		}
	})
}

func TestStalePollsNeverReachTheView(t *testing.T) {
	fleet.Run(t, 1, func(f *fleet.Fleet) {
		start(f, "a")
		time.Sleep(d)
		stale, err := f.Rows(refresher.Roster).List(f.T.Context(), refresher.Consistent)
		check.OK(f.T, err)
		c := watch(f)
		time.Sleep(soon)
		c.saw("a joined, a taken k000")
		for _, listing := range []refresher.Listing{stale, {}} {
			c.polled.Store(&listing)
			time.Sleep(3 * d)
		}
		c.saw("")
	})
}

func TestNoLeaseIsTakenBeforeSlowAttributesAreStored(t *testing.T) {
	fleet.Run(t, 1, func(f *fleet.Fleet) {
		c := watch(f)
		f.Start("a", func(w *fleet.Worker, cfg *coordinator.Config) {
			cfg.Attributes = address("a")
			w.Store.Set(func(_ context.Context, call faulty.Call) error {
				if call.Op == faulty.Create && call.Space.Kind == refresher.Attributes {
					time.Sleep(d / 5)
				}
				return call.Send()
			})
		})
		time.Sleep(d)
		_, events, _ := c.latest()
		check.Equal(f.T, "events", events, "a joined, a changed, a taken k000")
	})
}

func TestOutageKeepsTheViewAndKillsNobody(t *testing.T) {
	fleet.Run(t, 1, func(f *fleet.Fleet) {
		c := watch(f)
		start(f, "a")
		time.Sleep(d)
		c.agrees()
		c.down.Store(true)
		time.Sleep(3 * d)
		view, events, err := c.latest()
		check.Is(f.T, err, refresher.ErrUnavailable)
		holder, _ := view.Holder(fleet.Key(0))
		check.Equal(f.T, "holder and events", holder.ID+events, "a")
		c.down.Store(false)
		time.Sleep(soon)
		_, events, err = c.latest()
		check.OK(f.T, err)
		check.Equal(f.T, "events", events, "")
	})
}

func TestWatchStopsIfItIsDeniedAtTheStart(t *testing.T) {
	fleet.Run(t, 0, func(f *fleet.Fleet) {
		store := &faulty.Store{Inner: f.Store}
		store.Set(func(context.Context, faulty.Call) error { return refresher.ErrDenied })
		dir, err := directory.New(store, "")
		check.OK(f.T, err)
		var errs []error
		for _, err := range dir.Watch(f.T.Context()) {
			errs = append(errs, err)
		}
		check.Equal(f.T, "errors", errs, []error{refresher.ErrDenied})
	})
}

func TestOwnerOutsideTheRosterHoldsUntilItStopsRenewing(t *testing.T) {
	fleet.Run(t, 0, func(f *fleet.Fleet) {
		lease, err := f.Rows(refresher.Leases).Create(f.T.Context(), refresher.Lease{Key: "k", Owner: "java"})
		check.OK(f.T, err)
		c := watch(f)
		for range 10 {
			time.Sleep(d / 3)
			check.OK(f.T, lease.Renew(f.T.Context()))
		}
		c.saw("java taken k")
		time.Sleep(2 * d)
		c.saw("java freed k")
	})
}

func TestWatchingAThousandSettledKeysIsCheap(t *testing.T) {
	fleet.Run(t, 1000, func(f *fleet.Fleet) {
		var watcherMeter bench.Meter
		f.Quiet = true
		f.Served = func(w *fleet.Worker, call faulty.Call, err error) {
			if w == nil || call.Writes() { // it needs the sizes of the rows
				watcherMeter.Record(call, err)
			}
		}
		workers := []*fleet.Worker{start(f, "a"), start(f, "b")}
		f.AwaitCounts(2*d, 500, 500)
		c := watch(f)
		time.Sleep(d)
		c.lists.Store(0)
		watcherMeter.Take()
		time.Sleep(time.Minute)
		c.agrees()
		check.Equal(f.T, "listings in a minute", c.lists.Load(), 1)
		if reads := watcherMeter.Take().Reads / 60; reads > 2 {
			f.T.Errorf("the watcher costs %.1f read units a second", reads)
		}
		for _, w := range workers {
			w.Crash() // quicker than a drain
		}
	})
}

func TestFailedPollsNeitherReviveTheDeadNorKeepThemAlive(t *testing.T) {
	fleet.Run(t, 1, func(f *fleet.Fleet) {
		_, err := f.Rows(refresher.Leases).Create(f.T.Context(), refresher.Lease{Key: "j", Owner: "java"})
		check.OK(f.T, err)
		_, err = f.Rows(refresher.Roster).Create(f.T.Context(), refresher.Lease{Key: "a", Owner: "self", Worker: &refresher.Worker{Duration: d}})
		check.OK(f.T, err)
		c := watch(f)
		for range 10 {
			time.Sleep(d / 2)
			c.down.Store(true)
			time.Sleep(soon)
			c.down.Store(false)
		}
		_, events, _ := c.latest()
		check.Equal(f.T, "events, in any order", slices.Sorted(strings.SplitSeq(events, ", ")), []string{"a joined", "a left", "java freed j", "java taken j"})
	})
}

func TestChangeBackToWhatAStalePollShowedIsSeen(t *testing.T) {
	fleet.Run(t, 0, func(f *fleet.Fleet) {
		ctx := f.T.Context()
		row, err := f.Rows(refresher.Roster).Create(ctx, refresher.Lease{Key: "java", Owner: "self", Worker: &refresher.Worker{Duration: time.Hour}})
		check.OK(f.T, err)
		announce := func(digest uint32) {
			check.OK(f.T, row.Amend(ctx, d, func(l *refresher.Lease) bool {
				l.Worker.Digest = digest
				return true
			}))
		}
		c := watch(f)
		time.Sleep(soon)
		c.saw("java joined")

		// The poll that ends an outage leads to a listing, which finds a lease that the poll does not show.
		stale := refresher.Listing{Leases: []refresher.Lease{row.Lease()}}
		c.polled.Store(&stale)
		c.down.Store(true)
		lease, err := f.Rows(refresher.Leases).Create(ctx, refresher.Lease{Key: "k", Owner: "java"})
		check.OK(f.T, err)
		announce(refresher.KeyDigest("k"))
		time.Sleep(soon)
		c.down.Store(false)
		time.Sleep(soon)
		c.saw("java taken k")

		check.OK(f.T, lease.Amend(ctx, d, func(l *refresher.Lease) bool {
			l.Owner = ""
			return true
		}))
		announce(0)
		c.polled.Store(nil)
		time.Sleep(soon)
		c.saw("java freed k")
	})
}

func TestOutageForEveryoneIsNoSignOfDeath(t *testing.T) {
	fleet.Run(t, 0, func(f *fleet.Fleet) {
		_, err := f.Rows(refresher.Roster).Create(f.T.Context(), refresher.Lease{Key: "a", Owner: "self", Worker: &refresher.Worker{Duration: d}})
		check.OK(f.T, err)
		c := watch(f)
		time.Sleep(soon)
		c.down.Store(true)
		time.Sleep(3 * d)
		c.down.Store(false)
		time.Sleep(d / 2)
		c.saw("a joined")
		time.Sleep(d)
		c.saw("a left")
	})
}
