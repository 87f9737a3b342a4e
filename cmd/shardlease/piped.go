package main

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/internal/pace"
)

// A shard that is asked for goes on printing its batch for this long.
const askedPatience = 250 * time.Millisecond

var errAsked = consumer.RetryAfter(errors.New("the rest of the batch is left to the shard's next holder"), 0)

// usePipe gives cfg a handler whose records count only once the pipe's reader is done with
// them, and follows that reader until stop is called. signalled ends when the process is told to stop.
func (o *lineWriter) usePipe(signalled context.Context, end pipeEnd, cfg *consumer.Config) (stop func()) {
	o.pipe = newPipe(end, cfg.CheckpointEvery)
	cfg.OpenShard, cfg.ManualAck = o.openPiped, true
	unhook := context.AfterFunc(signalled, o.pipe.noteSignal)
	ctx, cancel := context.WithCancel(context.Background())
	var watcher sync.WaitGroup
	watcher.Go(func() {
		if err := o.pipe.watch(ctx); err != nil {
			o.fail(err)
		}
	})
	return func() {
		unhook()
		cancel()
		watcher.Wait()
	}
}

// A pipedShard is the handler of one shard, if the output is a pipe.
type pipedShard struct {
	out   *lineWriter
	shard *consumer.Shard
	// leaving ends soon after the shard is asked for. A slow reader would otherwise
	// keep a handoff waiting until every shard before this one had had its turn.
	leaving context.Context
}

func (o *lineWriter) openPiped(held context.Context, shard *consumer.Shard) (consumer.ShardHandler, error) {
	leaving, leave := context.WithCancel(context.Background())
	go func() {
		defer leave()
		select {
		case <-shard.Asked():
			pace.Sleep(held, askedPatience)
		case <-held.Done():
		}
	}()
	return pipedShard{o, shard, leaving}, nil
}

func (s pipedShard) Handle(ctx context.Context, batch consumer.Batch) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(s.leaving, func() { cancel(errAsked) })()
	return s.out.write(ctx, batch)
}

func (s pipedShard) Close(ctx context.Context, reason consumer.Reason) error {
	if reason == consumer.Lost {
		return nil
	}
	return s.out.pipe.settle(ctx, s.shard)
}
