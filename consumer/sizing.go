package consumer

import (
	"cmp"
	"math"
	"time"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/internal/sizer"
)

// This file has how a scheduler decides what a fresh call may take.

const (
	// The part of a call's time that grows with its records is kept near this.
	callTarget = time.Second
	// Nothing is known of a handler before its first call, so that has one record. With ManualAck it
	// has more: such a handler mostly just buffers, and a call that is cut short keeps what it has acknowledged.
	firstManualCall = 10
	// With BatchWait the first call is a full batch, or has this many records if no limit says what that is.
	firstFilledCall = 250
	// A call never has more, so that sizes cannot overflow.
	maxCall = 1 << 27
)

// newSizer is given the limit that the stream's shards have last had with BatchWait, or 0.
func newSizer(cfg *Config, learned int) sizer.Sizer {
	// A call should end well before either of these cuts it short.
	safe := min(cfg.StallLimit, cmp.Or(cfg.HandoffTimeout, coordinator.DefaultHandoffTimeout)) / 3
	z := sizer.Sizer{Target: min(callTarget, safe), Ceiling: safe, Least: 1, Most: min(cmp.Or(cfg.BatchSize, maxCall), maxCall)}
	first := 1
	switch {
	case cfg.BatchWait > 0:
		// The user wants full batches more than prompt handoffs.
		z.Target, first = safe, z.Most
		if cfg.BatchSize == 0 && cfg.BatchBytes == 0 {
			first = firstFilledCall
		}
		first = cmp.Or(learned, first)
	case cfg.ManualAck:
		first = firstManualCall
	}
	z.SetLimit(first)
	return z
}

// resize learns from how long a call of so many records took.
func (s *scheduler) resize(records int, r result) {
	call, waits := sizer.Call{Size: records, Took: r.took}, s.cfg.BatchWait > 0
	s.quick = r.err == nil && r.took < quickCall
	switch {
	case r.err != nil:
		s.sizer.Failed(call, r.stalled)
	case waits && r.took <= s.sizer.Target && (records < s.sizer.Limit() || records == s.sizer.Most):
		// A batch that was as full as it could be, and in good time, is no reason to change.
	default:
		s.sizer.Succeeded(call)
	}
	if waits {
		// Or each hold would begin with a call that is too long, and might lose the shard by it.
		s.filledLimit.Store(int64(s.sizer.Limit()))
	}
}

// limit returns the most that a call may have.
func (s *scheduler) limit() amount {
	return amount{s.sizer.Limit(), cmp.Or(s.cfg.BatchBytes, math.MaxInt64)}
}

// spread returns which lanes a fresh call is to take records from.
func (s *scheduler) spread() spread {
	all := len(s.lanes.byKey)
	switch {
	case s.oneCallIsFaster():
		if freshRunning := len(s.running) > s.retrying; freshRunning {
			return spread{}
		}
		return spread{lanes: all, enough: amount{math.MaxInt, math.MaxInt64}}
	case s.cfg.BatchWait > 0:
		return spread{lanes: all, enough: s.limit()}
	}
	// A call that took every key would leave the other slots idle.
	return spread{lanes: (all + s.cfg.Concurrency - 1) / s.cfg.Concurrency, enough: s.limit()}
}

// oneCallIsFaster reports whether to give all keys to one call at a time. Calls that share out
// interleaved keys need a range for nearly every record, so together they can have only so many.
// One call of consecutive records needs none, which wins if most of a call's time is fixed.
func (s *scheduler) oneCallIsFaster() bool {
	if !s.shortOfRanges {
		return false
	}
	ranges := s.ledger.rangesLeft()
	if s.lanes.waiting.records <= ranges {
		s.shortOfRanges = false
		return false
	}
	shared := float64(s.cfg.Concurrency) * s.sizer.Rate(max(ranges/s.cfg.Concurrency, 1))
	return s.sizer.Ideal() > ranges && s.sizer.Rate(s.sizer.Ideal()) > shared
}
