package taker

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/shardlease/shardlease/internal/batch"
	"github.com/shardlease/shardlease/internal/guard"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/refresher"
)

const (
	problemKeys   = "cannot bring the leases in line with the keys"
	problemBadKey = "key refused"

	discoverTimeout = time.Minute
)

// syncKeys creates, retires and revives leases while this worker leads. It has
// a goroutine to itself so that a slow source cannot hold up a failover.
func (t *Taker) syncKeys(ctx context.Context) {
	var previous *census
	for t.keysBell.Wait(ctx, t.cfg.LeaseDuration) {
		c := t.census.Load()
		if c == nil {
			previous = nil
			t.note(ctx, syncing, nil)
			continue
		}
		err := t.sync(ctx, c, previous)
		previous = c
		if t.census.Load() == nil {
			t.resign() // again, to take back whatever this round published
			continue
		}
		t.report(ctx, problemKeys, err)
		t.note(ctx, syncing, err)
		if err != nil {
			pace.Sleep(ctx, t.beat())
			t.keysBell.Ring()
		}
		pace.Sleep(ctx, t.beat()/10)
	}
}

// sync asks for the keys after the census was taken, so it never retires a
// lease merely for being newer than the list.
func (t *Taker) sync(ctx context.Context, c, previous *census) error {
	callCtx, cancel := context.WithTimeout(ctx, discoverTimeout)
	var specs []Spec
	err := guard.Call(func() (err error) {
		specs, err = t.discover(callCtx)
		return err
	})
	cancel()
	if err != nil {
		return err
	}
	var changed atomic.Bool
	defer func() {
		if changed.Load() {
			t.renewer.Mark()
		}
	}()
	// A conflict means that the census is out of date, which a mark also cures.
	note := func(err error) error {
		if err != nil && !refresher.Moved(err) {
			return err
		}
		changed.Store(true)
		return nil
	}

	generations, refused := byGeneration(specs, func(spec Spec) error {
		if lease, exists := c.all.Find(spec.Key); exists && lease.Prefix() != t.cfg.KeyPrefix {
			return fmt.Errorf("%w lease key %q: it belongs to workers with the key prefix %q; use another group", refresher.ErrInvalid, spec.Key, lease.Prefix())
		}
		return spec.Check(t.cfg.KeyPrefix)
	})
	t.board.Replace(problemBadKey, refused)
	for _, generation := range generations {
		err := batch.Each(generation, func(spec Spec) error {
			lease, exists := c.mine.Find(spec.Key)
			switch {
			case exists && lease.Retired:
				return note(t.renewer.Leases().Handle(lease).SetRetired(ctx, false))
			case exists, c.mine.Unreadable[spec.Key] != nil:
				return nil
			}
			return note(t.create(ctx, spec, previous))
		})
		if err != nil {
			return err
		}
	}
	return batch.Each(t.unwanted(c, specs), func(lease refresher.Lease) error {
		err := t.renewer.Leases().Handle(lease).SetRetired(ctx, true)
		if err == nil {
			t.cfg.Logger.Info("retired lease", zap.String("lease", lease.Key))
		}
		return note(err)
	})
}

func (t *Taker) create(ctx context.Context, spec Spec, previous *census) error {
	if previous != nil {
		if lost, existed := previous.mine.Find(spec.Key); existed {
			t.cfg.Logger.Error("a lease's row was deleted; creating it again from its start",
				zap.String("lease", spec.Key), zap.String("lastSeenCheckpoint", lost.Checkpoint.Position))
		}
	}
	_, err := t.renewer.Leases().Create(ctx, spec.lease(t.cfg.KeyPrefix))
	return err
}

// unwanted returns the vacant leases that have no spec, and asks the holders of
// the others to retire them.
func (t *Taker) unwanted(c *census, specs []Spec) (vacant []refresher.Lease) {
	wanted := make(map[string]bool, len(specs))
	for _, spec := range specs {
		wanted[spec.Key] = true
	}
	var held []string
	for _, lease := range c.mine.Leases {
		switch {
		case wanted[lease.Key] || lease.Closed() || c.stranger(lease):
		case c.vacant(lease):
			vacant = append(vacant, lease)
		case len(held) < maxWants:
			held = append(held, lease.Key)
		}
	}
	t.renewer.Publish(func(w *refresher.Worker) { w.Unwanted = held })
	return vacant
}
