package consumer

import (
	"context"

	"github.com/shardlease/shardlease/refresher"
)

// A Beginning is the rows with which a new group would begin on a stream. Package
// admin resets a group to them.
type Beginning struct {
	// Stream is its row in the [refresher.Streams] space.
	Stream refresher.Lease
	// Prefix is what its lease keys begin with.
	Prefix string
	// Leases has one for each shard that the stream lists. Those that had ended before the start are finished.
	Leases []refresher.Lease
}

// Beginnings returns the beginning of each of cfg's streams at cfg.From. It needs
// no handler, and writes nothing.
func Beginnings(ctx context.Context, cfg Config) ([]Beginning, error) {
	cfg.Handler = func(context.Context, Batch) error { return nil }
	cfg.RecordHandler, cfg.OpenShard = nil, nil
	c, err := New(cfg)
	if err != nil {
		return nil, err
	}
	c.planning = true
	var streams []*stream
	for _, source := range c.cfg.Sources {
		streams = append(streams, c.named(source.Name()))
		if err := streams[len(streams)-1].describe(ctx); err != nil {
			return nil, err
		}
	}
	if err := c.adopt(ctx, streams); err != nil {
		return nil, err
	}
	beginnings := make([]Beginning, len(streams))
	for i, s := range streams {
		if beginnings[i], err = s.beginning(ctx); err != nil {
			return nil, err
		}
	}
	return beginnings, nil
}

func (s *stream) beginning(ctx context.Context) (b Beginning, err error) {
	shards, err := s.source.Shards(ctx)
	if err != nil {
		return b, err
	}
	if b.Stream, err = s.newPin(ctx); err != nil {
		return b, err
	}
	b.Prefix = s.prefix
	specs, err := s.specs(ctx, shards, b.Stream.Progress, s.now)
	for _, spec := range specs {
		if spec.Empty {
			spec.Start = refresher.Checkpoint{Position: refresher.ShardEnd}
		}
		b.Leases = append(b.Leases, spec.Lease(s.prefix))
	}
	return b, err
}
