package taker

import (
	"context"
	"fmt"
	"slices"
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
	var (
		previous *census
		synced   []Spec // what the rows were last brought in line with
		failed   bool
	)
	for t.keysBell.Wait(ctx, t.cfg.LeaseDuration) {
		c := t.census.Load()
		if c == nil {
			previous = nil
			t.note(ctx, syncing, nil)
			continue
		}
		specs, err := t.discoverSpecs(ctx)
		if err == nil && (c != previous || failed || !slices.EqualFunc(specs, synced, Spec.equal)) {
			err = t.sync(ctx, c, previous, specs)
			previous, synced, failed = c, slices.Clone(specs), err != nil
		}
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

// A keySync is one round of bringing the rows in line with the keys.
type keySync struct {
	*Taker
	now, previous *census
	wanted        map[string]bool
	changed       atomic.Bool
}

// discoverSpecs comes after the census was taken, so that no lease is retired
// merely for being newer than the list.
func (t *Taker) discoverSpecs(ctx context.Context) (specs []Spec, err error) {
	ctx, cancel := context.WithTimeout(ctx, discoverTimeout)
	defer cancel()
	err = guard.Call(func() (err error) {
		specs, err = t.discover(ctx)
		return err
	})
	return specs, err
}

func (t *Taker) sync(ctx context.Context, now, previous *census, specs []Spec) error {
	s := &keySync{Taker: t, now: now, previous: previous, wanted: make(map[string]bool, len(specs))}
	for _, spec := range specs {
		s.wanted[spec.Key] = true
	}
	defer func() {
		if s.changed.Load() {
			t.renewer.Mark()
		}
	}()
	generations, refused := byGeneration(specs, s.check)
	t.board.Replace(problemBadKey, refused)
	for _, generation := range generations {
		if err := batch.Each(slices.DeleteFunc(generation, s.inPlace), func(spec Spec) error { return s.provide(ctx, spec) }); err != nil {
			return err
		}
	}
	return batch.Each(s.unwanted(), func(lease refresher.Lease) error {
		err := t.renewer.Leases().Handle(lease).SetRetired(ctx, true)
		if err == nil {
			t.cfg.Logger.Info("retired lease", zap.String("lease", lease.Key))
		}
		return s.wrote(err)
	})
}

func (s *keySync) check(spec Spec) error {
	if lease, exists := s.now.all.Find(spec.Key); exists && lease.Prefix() != s.cfg.KeyPrefix {
		return fmt.Errorf("%w lease key %q: it belongs to workers with the key prefix %q; use another group", refresher.ErrInvalid, spec.Key, lease.Prefix())
	}
	return spec.Check(s.cfg.KeyPrefix)
}

// wrote counts a conflict as a change: the census is out of date, which a mark also cures.
func (s *keySync) wrote(err error) error {
	if err = unlessMoved(err); err == nil {
		s.changed.Store(true)
	}
	return err
}

// inPlace reports whether a spec's row needs no write.
func (s *keySync) inPlace(spec Spec) bool {
	lease, exists := s.now.mine.Find(spec.Key)
	return exists && !lease.Retired && len(s.abandonedParents(lease)) == 0 || s.now.mine.Unreadable[spec.Key] != nil
}

func (s *keySync) provide(ctx context.Context, spec Spec) error {
	lease, exists := s.now.mine.Find(spec.Key)
	switch {
	case exists && lease.Retired:
		return s.wrote(s.renewer.Leases().Handle(lease).SetRetired(ctx, false))
	case exists:
		parents := s.abandonedParents(lease)
		s.cfg.Logger.Warn("a lease's parents went away unfinished, so it no longer waits for them", zap.String("lease", lease.Key), zap.Strings("parents", parents))
		return s.wrote(s.renewer.Leases().Handle(lease).DropParents(ctx, parents))
	case s.previous != nil:
		if lost, existed := s.previous.mine.Find(spec.Key); existed {
			s.cfg.Logger.Error("a lease's row was deleted; creating it again from its start",
				zap.String("lease", spec.Key), zap.String("lastSeenCheckpoint", lost.Checkpoint.Position))
		}
	}
	_, err := s.renewer.Leases().Create(ctx, spec.lease(s.cfg.KeyPrefix))
	return s.wrote(err)
}

// abandonedParents returns the parents that a lease would wait for in vain.
func (s *keySync) abandonedParents(lease refresher.Lease) []string {
	if _, waits := s.now.waiting[lease.Key]; !waits || !s.now.vacant(lease) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(lease.Parents), func(key string) bool {
		parent, _ := s.now.mine.Find(key)
		return s.wanted[key] || !parent.Retired || parent.Finished()
	})
}

// unwanted returns the vacant leases that have no spec, and asks the holders of
// the others to retire them.
func (s *keySync) unwanted() (vacant []refresher.Lease) {
	var held []string
	for _, lease := range s.now.mine.Leases {
		switch {
		case s.wanted[lease.Key] || lease.Closed() || s.now.stranger(lease):
		case s.now.vacant(lease):
			vacant = append(vacant, lease)
		case len(held) < maxWants:
			held = append(held, lease.Key)
		}
	}
	s.renewer.Publish(func(w *refresher.Worker) { w.Unwanted = held })
	return vacant
}
