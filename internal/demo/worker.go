package demo

import (
	"context"
	"errors"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/refresher"
)

var errCrashed = errors.New("the worker has crashed")

// A worker is a consumer, and its connection to the store. A goroutine cannot
// be killed, so a crash stops its handler and every change it makes to a row.
type worker struct {
	refresher.Store
	drain context.CancelFunc
	dead  atomic.Bool
	err   error // read once it has stopped
}

func (d *demo) start(ctx context.Context, id string) {
	ctx, drain := context.WithCancel(ctx)
	w := &worker{Store: d.store, drain: drain}
	d.workers[id] = w
	c, err := consumer.New(consumer.Config{
		Store: w, Source: d.source, Options: coordinator.Options{WorkerID: id, Logger: zap.NewNop()},
		Handler: func(_ context.Context, batch consumer.Batch) error {
			if w.dead.Load() {
				return errCrashed
			}
			d.tally.handle(batch)
			return nil
		},
	})
	d.running.Go(func() {
		if err == nil {
			err = c.Run(ctx)
		}
		if !w.dead.Load() {
			w.err = err
		}
	})
}

func (w *worker) crash() {
	w.dead.Store(true)
	w.drain()
}

func (w *worker) Swap(ctx context.Context, space refresher.Space, old, next refresher.Lease) error {
	if w.dead.Load() {
		return errCrashed
	}
	return w.Store.Swap(ctx, space, old, next)
}
