package directory_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/internal/testkit/fleet"
	"github.com/shardlease/shardlease/refresher"
)

func TestAttributesStayOutOfTheRosterAndGoWithTheirWorker(t *testing.T) {
	fleet.Run(t, 3, func(f *fleet.Fleet) {
		stored := func() (ids []string) {
			listing, err := f.Rows(refresher.Attributes).List(f.T.Context(), refresher.Consistent)
			check.OK(f.T, err)
			for _, row := range listing.Leases {
				ids = append(ids, refresher.ParseIdentity(row.Key).ID)
			}
			return ids
		}
		a, b, c := start(f, "a"), start(f, "b"), start(f, "c")
		f.AwaitCounts(d, 1, 1, 1)
		check.Equal(f.T, "rows", stored(), []string{"a", "b", "c"})
		roster, err := f.Rows(refresher.Roster).List(f.T.Context(), refresher.Consistent)
		check.OK(f.T, err)
		check.Equal(f.T, "attributes in the roster", roster.Leases[0].Fields, nil)

		b.Drain()
		check.OK(f.T, b.Wait())
		check.Equal(f.T, "rows after a drain", stored(), []string{"a", "c"})

		// The leader crashes, and the other is cut off until it has to join afresh.
		a.Crash()
		c.Store.Set(faulty.FailIf(faulty.ErrInjected, func(faulty.Call) bool { return true }))
		time.Sleep(2 * d)
		c.Store.Set(nil)
		time.Sleep(8 * d)
		check.Equal(f.T, "rows after a crash and a rejoin", stored(), []string{"c"})
		holder, err := newClient(f).Holder(f.T.Context(), fleet.Key(0))
		check.OK(f.T, err)
		check.Equal(f.T, "attributes", holder.Attributes, address("c"))
	})
}

func TestAttributesAreRetriedAndALostReplyLeavesTheLatest(t *testing.T) {
	fleet.Run(t, 1, func(f *fleet.Fleet) {
		isNote := func(c faulty.Call) bool { return c.Writes() && c.Space.Kind == refresher.Attributes }
		w := f.Start("a", func(w *fleet.Worker, cfg *coordinator.Config) {
			cfg.Attributes = address("a")
			w.Store.Set(faulty.FailIf(faulty.ErrInjected, isNote))
		})
		f.AwaitCounts(d, 1)
		check.Equal(f.T, "named", w.Reports("", "cannot publish the worker's attributes"), true)
		w.Store.Set(nil)
		time.Sleep(d / 4)
		c := watch(f)

		w.Store.Set(func(_ context.Context, c faulty.Call) error {
			if err := c.Send(); !isNote(c) {
				return err
			}
			return faulty.ErrInjected
		})
		check.OK(f.T, w.SetAttributes(address("passing")))
		time.Sleep(20 * time.Millisecond)
		w.Store.Set(faulty.FailIf(faulty.ErrInjected, func(c faulty.Call) bool { return c.Space.Kind == refresher.Attributes }))
		time.Sleep(d)
		check.OK(f.T, w.SetAttributes(address("a")))
		w.Store.Set(nil)
		time.Sleep(7 * d)
		c.agrees()
		check.Equal(f.T, "problems", w.Health(), nil)
	})
}

func TestLongLeasesDoNotDelayAttributes(t *testing.T) {
	fleet.Run(t, 1, func(f *fleet.Fleet) {
		f.Options.LeaseDuration = time.Hour
		w, c := f.Start("a"), newClient(f)
		f.AwaitCounts(d, 1)
		check.OK(f.T, w.SetAttributes(address("a")))
		time.Sleep(soon)
		holder, err := c.Holder(f.T.Context(), fleet.Key(0))
		check.OK(f.T, err)
		check.Equal(f.T, "attributes", holder.Attributes, address("a"))
	})
}

func TestBadAttributesAreRefusedAndTheOldOnesStay(t *testing.T) {
	fleet.Run(t, 1, func(f *fleet.Fleet) {
		w := start(f, "a")
		for want, attributes := range map[string]map[string]string{
			"the limit is 4096": {"a": strings.Repeat("x", coordinator.MaxAttributes)},
			"it is empty":       {"": "x"},
			"not UTF-8":         {"a": "\xff"},
		} {
			check.Is(f.T, w.SetAttributes(attributes), refresher.ErrInvalid, "worker attributes", want)
			_, err := coordinator.New(coordinator.Config{
				Store: f.Store, Keys: []string{"k"}, Options: coordinator.Options{Attributes: attributes},
				Handler: func(context.Context, *coordinator.Lease) error { return nil },
			})
			check.Is(f.T, err, refresher.ErrInvalid, want)
		}
		c := watch(f)
		time.Sleep(d)
		c.agrees()
	})
}
