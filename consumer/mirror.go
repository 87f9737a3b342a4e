package consumer

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/refresher"
)

const (
	problemMirror = "cannot mirror checkpoints"
	mirrorTimeout = 5 * time.Second
)

// mirrored is what each [Mirror] is told of next. Every held shard is in every
// round, since a copy can expire, or be overwritten late by an earlier holder.
type mirrored struct {
	mu     sync.Mutex
	held   map[*run]bool
	parted rounds // the shards handed over since the last round, even of a stream that has been removed
}

// A round is what one mirror is told at once.
type round struct {
	reached map[string]refresher.Checkpoint
	held    []*run
}

type rounds map[*stream]*round

func (all rounds) add(r *run) *round {
	if all[r.stream] == nil {
		all[r.stream] = &round{reached: map[string]refresher.Checkpoint{}}
	}
	all[r.stream].reached[r.shard.ID] = r.lease.Progress().Checkpoint
	return all[r.stream]
}

// follow includes a shard until unfollow is called, and then once more.
func (m *mirrored) follow(r *run) (unfollow func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.held[r] = true
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if delete(m.held, r); r.lease.Err() == nil {
			m.parted.add(r)
		}
	}
}

func (m *mirrored) next() (all rounds) {
	m.mu.Lock()
	defer m.mu.Unlock()
	all, m.parted = m.parted, rounds{}
	for r := range m.held {
		if r.lease.Err() == nil {
			round := all.add(r)
			round.held = append(round.held, r)
		}
	}
	return all
}

// mirror makes a last round when ctx ends.
func (c *Consumer) mirror(ctx context.Context) {
	for running := true; running; {
		running = pace.Sleep(ctx, c.cfg.CheckpointEvery)
		var wg sync.WaitGroup
		for s, round := range c.mirrored.next() {
			wg.Go(func() { s.mirrorRound(context.WithoutCancel(ctx), round.reached, round.held) })
		}
		wg.Wait()
	}
}

func (s *stream) mirrorRound(ctx context.Context, reached map[string]refresher.Checkpoint, held []*run) {
	ctx, cancel := context.WithTimeout(ctx, mirrorTimeout)
	defer cancel()
	err := s.can.Mirror.Mirror(ctx, reached)
	// It is one problem, so it is shown on one shard.
	slices.SortFunc(held, func(a, b *run) int { return strings.Compare(a.shard.ID, b.shard.ID) })
	if len(held) == 0 && err != nil {
		s.cfg.Logger.Warn(problemMirror, zap.String("stream", s.source.Name()), zap.Error(err))
	}
	for _, r := range held {
		r.lease.Report(problemMirror, err)
		err = nil
	}
}
