package sim

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/refresher"
)

// The checks in this file need the lock of the consumerSim.

const (
	readAhead = 1 << 20
	// Beyond its ReadAhead a worker may hold two pages, and here one has up to 812 KiB.
	memoryBound = readAhead + 2*812<<10
	attempts    = 3
)

// A fate is what has become of an entry.
type fate struct {
	// done says that it was handled or given up, and with manual acknowledgements acknowledged.
	done bool
	// everAccepted says that some call returned nil for it, or that it is done.
	everAccepted bool
	// handedOver says that its holder has since released the shard in good order.
	handedOver bool
	commits    int
	// failures counts the calls that had it alone, and failed in a way that may be held against it.
	failures int
}

// A holding is one take of a shard's lease.
type holding struct {
	shard  *logShard
	worker *consumerNode
	fence  int64
	losses int             // of the shard, when it was taken
	ctx    context.Context // of OpenShard, once that has been called

	readers  int
	calls    int
	inCall   map[string]bool // keys
	accepted map[*entry]bool
}

func newHolding(sh *logShard, by *consumerNode, fence int64) *holding {
	return &holding{shard: sh, worker: by, fence: fence, losses: sh.losses, inCall: map[string]bool{}, accepted: map[*entry]bool{}}
}

// counts reports whether what the holder does can still have any effect on the stored progress.
func (h *holding) counts() bool { return h.shard.holder == h && !h.worker.store.Dead.Load() }

// sawLoss reports whether the log was cut back under it, after which it may repeat what is beyond the checkpoint.
func (h *holding) sawLoss() bool { return h.shard.losses != h.losses }

func (h *holding) accept(e *entry) {
	e.everAccepted = true
	if h.counts() {
		h.accepted[e] = true
	}
}

func (h *holding) finish(e *entry) {
	h.accept(e)
	if h.counts() {
		e.done = true
	}
}

func (sh *logShard) noteLoss() {
	consumerReached.mark("a reader found its log truncated")
	sh.losses++
	for _, e := range sh.entries {
		e.handedOver = false
	}
}

// checkCall checks the entries of a call as it begins.
func (s *consumerSim) checkCall(h *holding, entries []*entry) {
	if h.calls > s.cfg.Concurrency || len(entries) > s.cfg.BatchSize && s.cfg.BatchSize > 0 {
		s.T.Errorf("limits: call %d at once has %d records", h.calls, len(entries))
	}
	if bytes := h.worker.source.unhandledBytes(); bytes > memoryBound {
		s.T.Errorf("bounded memory: %s holds %d bytes", h.worker.name, bytes)
	}
	for _, parent := range h.shard.parents {
		if i := slices.IndexFunc(parent.entries, func(e *entry) bool { return !e.done }); i >= 0 {
			s.T.Errorf("parents first: %v is delivered before %v is done with", entries[0], parent.entries[i])
		}
	}
	for i, e := range entries {
		s.checkOrder(h, e, entries[:i])
		switch {
		case e.handedOver:
			s.T.Errorf("planned moves: %v is delivered again, to %s", e, h.worker.name)
		case h.accepted[e] && !h.sawLoss():
			s.T.Errorf("no needless repeat: %v is delivered again under one hold", e)
		case e.done:
			consumerReached.mark("a record was repeated after a crash")
		}
	}
}

func (s *consumerSim) checkOrder(h *holding, e *entry, earlierInCall []*entry) {
	previous := e.previous
	for previous != nil && previous.removed {
		previous = previous.previous
	}
	if previous != nil && !previous.done && !h.accepted[previous] && !slices.Contains(earlierInCall, previous) {
		s.T.Errorf("in order: %v is delivered before %v", e, previous)
	}
	if e.key != "" && h.inCall[e.key] {
		s.T.Errorf("in order: the key of %v is in two calls", e)
	}
}

// landed takes in a write to a lease. by is nil for the operator.
func (s *consumerSim) landed(by *consumerNode, old, next refresher.Lease) {
	sh := s.shard(strings.TrimPrefix(next.Key, "s/"))
	switch {
	case by == nil:
		consumerReached.mark("a shard was reset")
		sh.holder = nil
		for _, e := range sh.written {
			e.fate = fate{everAccepted: e.everAccepted}
		}
	case next.Owner != "" && next.Owner != old.Owner:
		sh.holder = newHolding(sh, by, next.Counter)
	case next.Owner == "" && sh.holder != nil:
		s.released(sh.holder, by, next)
		sh.holder = nil
	}
	covered := sh.validUpTo(next.Checkpoint)
	if i := slices.IndexFunc(sh.entries, func(e *entry) bool { return e.offset <= covered && !e.done }); i >= 0 {
		s.T.Errorf("no loss: the checkpoint %s passes %v, which is not done with", next.Checkpoint.Position, sh.entries[i])
	}
}

func (s *consumerSim) released(h *holding, by *consumerNode, row refresher.Lease) {
	inGoodOrder := by == h.worker && h.ctx != nil && errors.Is(context.Cause(h.ctx), coordinator.ErrHandedOver)
	if !inGoodOrder || h.sawLoss() {
		return
	}
	for e := range h.accepted {
		e.handedOver = true
	}
	if row.Done != "" {
		consumerReached.mark("a handoff stored ranges")
	}
}

// committed takes in a transaction that has landed.
func (s *consumerSim) committed(h *holding, entries []*entry) {
	for _, e := range entries {
		e.done, e.everAccepted, h.accepted[e] = true, true, true
		if e.commits++; e.commits > 1 {
			s.T.Errorf("exactly once: %v is committed again", e)
		}
	}
}

// checkDeadLetter checks that a record has earned being given up.
func (s *consumerSim) checkDeadLetter(e *entry) {
	consumerReached.mark("a record was dead-lettered")
	if permanent := e.poison && s.permanent; !permanent && e.failures < attempts {
		s.T.Errorf("dead letters: %v is given up after %d failures of its own", e, e.failures)
	}
}

// unfinished returns an entry that is not done with, or nil. Unless the handlers have been mended,
// it leaves out the shards that have poison, or descend from one that has.
func (s *consumerSim) unfinished() *entry {
	stuck := map[*logShard]bool{}
	for _, sh := range s.shards {
		poisoned := slices.ContainsFunc(slices.Collect(maps.Values(sh.written)), func(e *entry) bool { return e.poison && !e.done })
		stuck[sh] = !s.mended && poisoned || slices.ContainsFunc(sh.parents, func(parent *logShard) bool { return stuck[parent] })
		if i := slices.IndexFunc(sh.entries, func(e *entry) bool { return !e.done }); i >= 0 && !stuck[sh] {
			return sh.entries[i]
		}
	}
	return nil
}
