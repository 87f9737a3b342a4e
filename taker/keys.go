package taker

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/shardlease/shardlease/internal/batch"
	"github.com/shardlease/shardlease/refresher"
)

// A keySync is one round of bringing the rows in line with the keys.
type keySync struct {
	*Taker
	now, previous *census
	found         discovery
	// These say of a key whether it is the parent of such a lease.
	childHasRun, childHasNot map[string]bool
	wanted                   map[string]bool
	changed                  atomic.Bool
}

func (t *Taker) sync(ctx context.Context, now, previous *census, found discovery) error {
	specs := slices.Concat(slices.Collect(maps.Values(found))...)
	s := &keySync{Taker: t, now: now, previous: previous, found: found, childHasRun: map[string]bool{}, childHasNot: map[string]bool{}, wanted: make(map[string]bool, len(specs))}
	for _, spec := range specs {
		s.wanted[spec.Key] = true
	}
	for _, lease := range now.mine.Leases {
		for _, parent := range lease.Parents {
			if lease.Finished() || lease.Counter > 0 && now.waiting[lease.Key] == "" {
				s.childHasRun[parent] = true
			} else {
				s.childHasNot[parent] = true
			}
		}
	}
	defer s.announce()
	generations, refused := byGeneration(specs, s.check)
	t.board.Replace(problemBadKey, refused)
	// So have the ancestors of a parent that has no row, as in a table imported from KCL's.
	for _, generation := range slices.Backward(generations) {
		for _, spec := range generation {
			if _, exists := now.mine.Find(spec.Key); !exists && s.childHasRun[spec.Key] {
				for _, parent := range spec.Parents {
					s.childHasRun[parent] = true
				}
			}
		}
	}
	if t.keys.Forget != nil && t.renewer.OnKCLTable() {
		s.inherit(generations)
		if err := batch.Each(s.spent(specs, generations), func(lease refresher.Lease) error { return s.wrote(t.renewer.Leases().Handle(lease).Delete(ctx)) }); err != nil {
			return err
		}
	}
	s.dropEmpty(generations)
	if err := s.provideAll(ctx, generations); err != nil {
		return err
	}
	return batch.Each(s.unwanted(), func(lease refresher.Lease) error {
		if lease.Closed() {
			return s.forget(ctx, lease)
		}
		err := t.renewer.Leases().Handle(lease).SetRetired(ctx, true)
		if err == nil {
			t.cfg.Logger.Info("retired lease", zap.String("lease", lease.Key))
		}
		return s.wrote(err)
	})
}

// announce tells the group if rows have changed since it last did.
func (s *keySync) announce() {
	if s.changed.Swap(false) {
		s.renewer.Mark()
	}
}

// provideAll gives each spec its row, parents first.
func (s *keySync) provideAll(ctx context.Context, generations [][]Spec) error {
	// A long history takes a while, and its first generation can run meanwhile.
	early := time.Now().Add(s.beat() / 5)
	for _, generation := range generations {
		missing := slices.DeleteFunc(generation, s.inPlace)
		if err := batch.Each(missing, func(spec Spec) error { return s.provide(ctx, spec) }); err != nil {
			return err
		}
		if !early.IsZero() && time.Now().After(early) {
			early = time.Time{}
			s.announce()
		}
	}
	return nil
}

func (s *keySync) check(spec Spec) error {
	if lease, exists := s.now.all.Find(spec.Key); exists && lease.Prefix() != spec.prefix {
		return fmt.Errorf("%w lease key %q: it belongs to workers with the key prefix %q; use another group", refresher.ErrInvalid, spec.Key, lease.Prefix())
	}
	return spec.Check(spec.prefix)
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
	if !exists {
		// A missing parent of a lease that has run was finished and forgotten, and the list is stale.
		return s.now.mine.Unreadable[spec.Key] != nil || s.keys.Forget != nil && s.childHasRun[spec.Key]
	}
	return !lease.Retired && len(s.abandonedParents(lease)) == 0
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
	_, err := s.renewer.Leases().Create(ctx, spec.Lease(spec.prefix))
	return s.wrote(err)
}

func (s *keySync) forget(ctx context.Context, lease refresher.Lease) error {
	// Better to tell twice than to die between deleting and telling.
	if !s.keys.Forget(lease.Key, lease.Progress.Clone()) {
		return nil
	}
	return s.wrote(s.renewer.Leases().Handle(lease).Delete(ctx))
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

// unwanted returns the vacant leases that have no spec and need a write, and asks the holders of
// the others to retire them.
func (s *keySync) unwanted() (vacant []refresher.Lease) {
	var held []string
	unlisted := s.notYetListed()
	for _, lease := range s.now.mine.Leases {
		switch _, known := s.found[lease.Prefix()]; {
		case !known || s.wanted[lease.Key] || unlisted[lease.Key] || s.now.stranger(lease):
		case lease.Closed():
			// Until its children have run, the row is the only proof that it need not.
			if s.keys.Forget != nil && lease.Owner == "" && !s.childHasNot[lease.Key] {
				vacant = append(vacant, lease)
			}
		case s.now.vacant(lease):
			vacant = append(vacant, lease)
		case len(held) < maxWants:
			held = append(held, lease.Key)
		}
	}
	s.renewer.Publish(func(w *refresher.Worker) { w.Unwanted = held })
	return vacant
}
