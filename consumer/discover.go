package consumer

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/refresher"
)

// discover returns the leases that the stream should have.
func (s *stream) discover(ctx context.Context) ([]coordinator.Spec, error) {
	shards, err := s.source.Shards(ctx)
	if err != nil {
		return nil, err
	}
	ids := make([]string, len(shards))
	for i, shard := range shards {
		ids[i] = shard.ID
	}
	slices.Sort(ids)
	// A listing that would change the leases must be known to be the pinned stream's.
	s.state.Lock()
	age := verifyEvery
	if !slices.Equal(ids, s.listed) {
		age = 0
	}
	s.state.Unlock()
	if err := s.verify(ctx, age); err != nil {
		return nil, err
	}
	// An import or a reset may have replaced the start since this worker began.
	var pin refresher.Lease
	if age == 0 {
		if pin, err = s.rows(refresher.Streams).Get(ctx, s.source.Name()); err != nil && !errors.Is(err, refresher.ErrNotFound) {
			return nil, err
		}
	}
	s.state.Lock()
	if s.listed = ids; pin.Key != "" {
		s.pinned = pin.Progress
	}
	pinned, now := s.pinned, s.now
	s.state.Unlock()
	return s.specs(ctx, shards, pinned, now)
}

// specs returns a spec for each shard of a whole listing.
func (s *stream) specs(ctx context.Context, shards []ShardInfo, pinned refresher.Progress, now time.Time) ([]coordinator.Spec, error) {
	ended, err := s.endedBefore(ctx, pinned.Checkpoint.Time, shards)
	if err != nil {
		return nil, err
	}
	listed := make(map[string]bool, len(shards))
	for _, shard := range shards {
		listed[shard.ID] = true
	}
	specs := make([]coordinator.Spec, len(shards))
	for i, shard := range shards {
		shard.Parents = slices.DeleteFunc(slices.Clone(shard.Parents), func(parent string) bool { return !listed[parent] })
		if specs[i], err = s.spec(shard, pinned, now); err != nil {
			return nil, err
		}
		specs[i].Empty = ended[shard.ID]
	}
	return specs, nil
}

func (s *stream) spec(shard ShardInfo, pinned refresher.Progress, now time.Time) (spec coordinator.Spec, err error) {
	spec = coordinator.Spec{Key: s.prefix + shard.ID, Start: pinned.Checkpoint}
	spec.Start.Created = now
	for _, parent := range shard.Parents {
		spec.Parents = append(spec.Parents, s.prefix+parent)
	}
	if s.kcl {
		spec.HashRange = shard.HashRange
	}
	if locator := s.can.Locator; locator != nil {
		spec.Start, err = locator.StartOf(shard.ID, pinned.Fields[refresher.FieldStarts])
	}
	return spec, err
}

// childSpecs returns the specs of the shards that follow one that has been read to its end.
func (s *stream) childSpecs(ctx context.Context, children []ShardInfo) ([]coordinator.Spec, error) {
	// A reset may have replaced the start since this worker began.
	pin, err := s.rows(refresher.Streams).Get(ctx, s.source.Name())
	if err != nil {
		return nil, err
	}
	if s.kcl {
		// The parent's row may be KCL's, and far behind the start.
		pin.Checkpoint = refresher.Checkpoint{Position: refresher.TrimHorizon}
	}
	s.state.Lock()
	now := s.now.Add(time.Since(s.described)).Truncate(time.Second)
	s.state.Unlock()

	specs := make([]coordinator.Spec, len(children))
	for i, child := range children {
		if specs[i], err = s.spec(child, pin.Progress, now); err != nil {
			return nil, err
		}
	}
	return specs, nil
}

// endedShards holds the ids of the shards that had ended before a time. No other ever joins them.
type endedShards struct {
	before time.Time
	ids    map[string]bool
}

// endedBefore returns those of the listed shards that hold no record from start on.
func (s *stream) endedBefore(ctx context.Context, start time.Time, shards []ShardInfo) (map[string]bool, error) {
	if start.IsZero() || s.can.ShardsSince == nil {
		return nil, nil
	}
	s.state.Lock()
	known := s.ended
	s.state.Unlock()
	if known.before.Equal(start) {
		return known.ids, nil
	}
	since, err := s.can.ShardsSince(ctx, start)
	if err != nil {
		return nil, err
	}
	ids := ancestorsOutside(since, shards)
	s.state.Lock()
	defer s.state.Unlock()
	s.ended = endedShards{before: start, ids: ids}
	return ids, nil
}

// ancestorsOutside returns the ancestors of some shards that are not among them. To be missing from
// them is not enough: two listings can disagree about a new shard, which would then never be read.
func ancestorsOutside(some, all []ShardInfo) map[string]bool {
	parentsOf := make(map[string][]string, len(all))
	for _, shard := range all {
		parentsOf[shard.ID] = shard.Parents
	}
	inside := make(map[string]bool, len(some))
	var queue []string
	for _, shard := range some {
		inside[shard.ID] = true
		queue = append(queue, shard.Parents...)
	}
	ancestors := map[string]bool{}
	for i := 0; i < len(queue); i++ {
		if id := queue[i]; !inside[id] && !ancestors[id] {
			ancestors[id] = true
			queue = append(queue, parentsOf[id]...)
		}
	}
	return ancestors
}
