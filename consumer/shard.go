package consumer

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/internal/guard"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/refresher"
)

// A shardRun takes one shard's records to the handler, for as long as its lease is held.
type shardRun struct {
	cfg   Config
	lease *coordinator.Lease
	shard string
}

func (c *Consumer) runShard(ctx context.Context, lease *coordinator.Lease) error {
	s := shardRun{cfg: c.cfg, lease: lease, shard: strings.TrimPrefix(lease.Key(), c.prefix)}
	// Being asked for interrupts reading and waiting, but never the handler.
	asked := lease.Asked()
	wanted, stop := context.WithCancel(ctx)
	stored := lease.Progress().Checkpoint
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop()
	wg.Go(func() {
		select {
		case <-asked:
			stop()
		case <-wanted.Done():
		}
	})
	wg.Go(func() { s.checkpoint(wanted, stored) })

	reader := c.cfg.Source.NewReader(s.shard, stored)
	for {
		var page Page
		if !s.retry(wanted, "cannot read shard", func() (err error) {
			page, err = reader.Read(wanted)
			return err
		}) {
			return nil
		}
		if len(page.Records) > 0 {
			last := page.Records[len(page.Records)-1]
			if !s.retry(wanted, "handler failed; retrying the batch", func() error { return s.deliver(ctx, page.Records) }) {
				return nil
			}
			lease.AddLoad(size(page.Records))
			err := lease.Stage(func(p *coordinator.Progress) {
				p.Checkpoint = refresher.Checkpoint{Position: last.Position, Time: last.Time}
			})
			if err != nil {
				return err
			}
		}
		if page.End {
			return coordinator.ErrFinished
		}
	}
}

func size(records []Record) (bytes int64) {
	for _, record := range records {
		bytes += int64(len(record.Key) + len(record.Data))
	}
	return bytes
}

// deliver copies the slice, so that a handler that filters it in place and then fails loses nothing.
func (s shardRun) deliver(ctx context.Context, records []Record) error {
	batch := Batch{Stream: s.cfg.Source.Name(), Shard: s.shard, Records: slices.Clone(records), Fence: s.lease.Fence()}
	return guard.Call(func() error { return s.cfg.Handler(ctx, batch) })
}

// retry reports whether step succeeded before the shard was asked for or lost.
func (s shardRun) retry(wanted context.Context, problem string, step func() error) bool {
	backoff := pace.Backoff{Min: 200 * time.Millisecond, Max: 5 * time.Second}
	for wanted.Err() == nil && s.lease.Err() == nil {
		err := step()
		if err == nil || wanted.Err() == nil {
			s.lease.Report(problem, err)
		}
		if err == nil {
			return true
		}
		backoff.Wait(wanted)
	}
	return false
}

// checkpoint stores the position on schedule, even while the handler is blocked.
func (s shardRun) checkpoint(wanted context.Context, stored refresher.Checkpoint) {
	for pace.Sleep(wanted, s.cfg.CheckpointEvery) {
		reached := s.lease.Progress().Checkpoint
		if reached.Equal(stored) {
			continue
		}
		err := s.lease.Update(wanted, nil)
		if wanted.Err() != nil || errors.Is(err, coordinator.ErrNotHeld) {
			return
		}
		s.lease.Report("cannot checkpoint", err)
		if err == nil {
			stored = reached
		}
	}
}
