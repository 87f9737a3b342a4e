package sim

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/refresher"
)

// work is a stream: each key has records 1, 2, 3 and so on, some up to an end.
type work struct {
	healed     chan struct{} // frees stuck handlers
	healedOnce sync.Once

	mu      sync.Mutex
	handled map[string]int // the highest record of each key
	ends    map[string]int
	parents map[string][]string
	repeats int
	dropped []coordinator.Spec
}

func (s *sim) addKey(parents ...string) {
	w := &s.work
	w.mu.Lock()
	defer w.mu.Unlock()
	key := fmt.Sprintf("k%02d", len(w.parents))
	w.parents[key] = parents
	s.SetSpecs(append(s.Specs(), coordinator.Spec{Key: key, Parents: parents})...)
}

// endless returns the specs that have no end yet.
func (s *sim) endless() []coordinator.Spec {
	s.work.mu.Lock()
	defer s.work.mu.Unlock()
	return slices.DeleteFunc(s.Specs(), func(spec coordinator.Spec) bool { return s.work.ends[spec.Key] > 0 })
}

// reshard ends one or two keys and gives them children.
func (s *sim) reshard() {
	open := s.endless()
	parents := slices.Compact([]string{pick(s.script, open...).Key, pick(s.script, open...).Key})
	s.work.mu.Lock()
	for _, parent := range parents {
		s.work.ends[parent] = s.work.handled[parent] + 2
	}
	s.work.mu.Unlock()
	for range 1 + s.script.intN(2) {
		s.addKey(parents...)
	}
	s.Note("reshard of %v", parents)
}

// dropOrRestoreKey takes a key out of the set, or puts one back.
func (s *sim) dropOrRestoreKey() {
	w := &s.work
	if open := s.endless(); len(w.dropped) == 0 && len(open) > 1 {
		spec := pick(s.script, open...)
		w.dropped = append(w.dropped, spec)
		s.SetSpecs(slices.DeleteFunc(s.Specs(), func(other coordinator.Spec) bool { return other.Key == spec.Key })...)
		s.Note("%s is dropped", spec.Key)
	} else {
		s.SetSpecs(append(s.Specs(), w.dropped...)...)
		s.Note("restored: %v", w.dropped)
		w.dropped = nil
	}
}

// expireKey takes the oldest key out of the set if it is finished, as a stream does with a closed shard.
func (s *sim) expireKey() {
	specs := s.Specs()
	row, err := s.Rows(refresher.Leases).Get(context.Background(), specs[0].Key)
	if err == nil && row.Finished() {
		s.Note("%s expires", row.Key)
		s.SetSpecs(specs[1:]...)
	}
}

// forget keeps every row, because the network may repeat the request that created it.
func (s *sim) forget(key string, last coordinator.Progress) bool {
	if !last.Finished() {
		s.T.Errorf("no loss: %s is taken to have left the stream unread", key)
	}
	reached.mark("an expired key was offered to be forgotten")
	return false
}

// handle checks promise 3, and reports whether the record exists.
func (s *sim) handle(n *node, key string, record int) bool {
	w := &s.work
	w.mu.Lock()
	defer w.mu.Unlock()
	if end := w.ends[key]; end > 0 && record > end {
		return false
	}
	for _, parent := range w.parents[key] {
		if w.handled[parent] < w.ends[parent] {
			s.T.Errorf("no loss: %s handles %s before the end of its parent %s", n.Name, key, parent)
		}
	}
	switch {
	case record > w.handled[key]+1:
		s.T.Errorf("no loss: %s handles record %d of %s after %d", n.Name, record, key, w.handled[key])
	case record <= w.handled[key]:
		reached.mark("a record was repeated")
		w.repeats++
	}
	w.handled[key] = max(w.handled[key], record)
	return true
}

// rewind forgets the records after a checkpoint that an operator has stored, so they must be handled again.
func (w *work) rewind(row refresher.Lease) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.handled[row.Key] = position(row.Checkpoint); row.Finished() {
		w.handled[row.Key] = w.ends[row.Key]
	}
}

func position(checkpoint refresher.Checkpoint) int {
	n, _ := strconv.Atoi(checkpoint.Position) // none is 0
	return n
}

func (s *sim) handler(n *node) coordinator.Handler {
	return func(ctx context.Context, lease *coordinator.Lease) error {
		asked, key := lease.Asked(), lease.Key()
		record := position(lease.Progress().Checkpoint)
		s.ledger.acquired(ctx, lease, record)
		for batch, last := 1, time.Now(); ; batch++ {
			n.thaw()
			if err := n.now().handlersErr; err != nil {
				return err
			}
			select {
			case <-asked:
				return nil
			default:
			}
			if lease.Err() != nil || ctx.Err() != nil || n.Crashed() {
				return nil
			}
			if record++; !s.handle(n, key, record) {
				s.nameChildren(lease)
				return coordinator.ErrFinished
			}
			if s.network.faulty.Load() && key < "k04" {
				lease.AddLoad(time.Since(last).Microseconds())
			}
			last = time.Now()
			s.labour()
			s.ledger.stage(lease, record)
			if batch%5 == 0 {
				s.ledger.update(ctx, lease, record)
			}
			pace.Until(ctx, asked, s.chance.between(0, s.d/2))
		}
	}
}

// nameChildren leaves them for the leader to find in some cases, as a worker of an earlier release does.
func (s *sim) nameChildren(lease *coordinator.Lease) {
	if s.chance.odds(0.3) {
		return
	}
	reached.mark("a holder named its children")
	children := slices.DeleteFunc(s.Specs(), func(spec coordinator.Spec) bool { return !slices.Contains(spec.Parents, lease.Key()) })
	if err := lease.SetChildren(children...); err != nil {
		s.T.Errorf("naming the children of %s: %v", lease.Key(), err)
	}
}

// labour takes the time of one batch, and may go wrong.
func (s *sim) labour() {
	time.Sleep(s.chance.between(0, 100*time.Millisecond))
	if !s.network.faulty.Load() {
		return
	}
	switch {
	case s.chance.odds(s.mix.Panic):
		reached.mark("a handler panicked")
		panic("simulated")
	case s.chance.odds(s.mix.Stuck):
		reached.mark("a handler was stuck")
		pace.Until(context.Background(), s.work.healed, s.chance.between(2*s.d, 20*s.d))
	case s.chance.odds(s.mix.Slow):
		time.Sleep(s.chance.between(0, 3*s.d/2))
	}
}
