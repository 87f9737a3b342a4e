package account

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	awskinesis "github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/smithy-go/middleware"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/consumer/kinesis"
	"github.com/shardlease/shardlease/dynamo"
	"github.com/shardlease/shardlease/internal/logs"
	"github.com/shardlease/shardlease/internal/testkit/check"
)

// testFleets takes two groups through the same changes at once, on one stream.
// One polls and one uses fan-out. Both have the default settings.
func testFleets(t *testing.T, r resources) {
	awaitStream(t, r)
	stopProducing := produce(t, r)
	fleets := []*fleet{newFleet(t, r, "polling", ""), newFleet(t, r, "fan-out", fanOutName)}
	var closedShard string
	// step makes a change to each fleet, and waits until its workers read these numbers of shards.
	step := func(name string, change func(*fleet), shares ...int) {
		t.Log(name)
		for _, f := range fleets {
			change(f)
			f.changedAt = len(f.history())
		}
		for _, f := range fleets {
			f.await(fmt.Sprint("shares of ", shares), func(h history) bool {
				return slices.Equal(h[f.changedAt:].shares(closedShard), shares)
			})
		}
	}

	step("a starts", func(f *fleet) { f.start("a") }, 2)
	step("b joins", func(f *fleet) { f.start("b") }, 1, 1)
	step("a drains", func(f *fleet) { f.drain("a") }, 2)
	closedShard = splitShard(t, r)
	step("a shard has split, and c joins", func(f *fleet) { f.start("c") }, 1, 2)
	step("b crashes", func(f *fleet) { f.crash("b") }, 3)

	written := stopProducing()
	for _, f := range fleets {
		f.await("every record", func(h history) bool { return len(h.missing(written)) == 0 })
		f.drain("c")
		h := f.history()
		t.Logf("%s: %d records written, %d deliveries", f.group, len(written), len(h))
		if err := h.verify(written, "b"); err != nil {
			t.Errorf("%s: %v", f.group, err)
		}
	}
}

// A fleet is one group of workers, all in this process.
type fleet struct {
	t             *testing.T
	resources     resources
	group, fanOut string
	workers       map[string]*worker
	// changedAt is how long the history was at the latest change.
	changedAt int

	mu         sync.Mutex
	deliveries history
}

type worker struct {
	stop    context.CancelFunc
	result  chan error // of Run
	crashed atomic.Bool
}

func newFleet(t *testing.T, r resources, group, fanOut string) *fleet {
	return &fleet{t: t, resources: r, group: group, fanOut: fanOut, workers: map[string]*worker{}}
}

func (f *fleet) start(id string) {
	ctx, stop := context.WithCancel(f.t.Context())
	w := &worker{stop: stop, result: make(chan error, 1)}
	f.workers[id] = w

	r, clients := f.resources, w.failAfterCrash(f.resources.cfg)
	c, err := consumer.New(consumer.Config{
		Store:   dynamo.New(dynamodb.NewFromConfig(clients), dynamo.Config{Table: r.fleetTable}),
		Source:  kinesis.New(awskinesis.NewFromConfig(clients), kinesis.Config{Stream: r.stream, FanOut: f.fanOut}),
		Handler: func(_ context.Context, batch consumer.Batch) error { return f.handle(id, w, batch) },
		Options: consumer.Options{Group: f.group, WorkerID: id, Logger: f.logger(id, w)},
	})
	check.OK(f.t, err)
	var running sync.WaitGroup
	running.Go(func() { w.result <- c.Run(ctx) })
	f.t.Cleanup(running.Wait)
}

var errCrashed = errors.New("the worker has crashed")

// failAfterCrash returns a configuration whose clients send nothing once the worker has crashed.
func (w *worker) failAfterCrash(cfg aws.Config) aws.Config {
	gate := middleware.InitializeMiddlewareFunc("crash", func(
		ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler,
	) (middleware.InitializeOutput, middleware.Metadata, error) {
		if w.crashed.Load() {
			return middleware.InitializeOutput{}, middleware.Metadata{}, errCrashed
		}
		return next.HandleInitialize(ctx, in)
	})
	cfg.APIOptions = append(slices.Clone(cfg.APIOptions), func(stack *middleware.Stack) error {
		return stack.Initialize.Add(gate, middleware.Before)
	})
	return cfg
}

// logger prints a worker's warnings and errors, until it crashes.
func (f *fleet) logger(id string, w *worker) *zap.Logger {
	alive := zap.LevelEnablerFunc(func(level zapcore.Level) bool { return level >= zap.WarnLevel && !w.crashed.Load() })
	return logs.New(f.t.Output(), zap.WarnLevel).WithOptions(zap.IncreaseLevel(alive)).Named(f.group + "/" + id)
}

func (f *fleet) handle(id string, w *worker, batch consumer.Batch) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if w.crashed.Load() {
		return errCrashed
	}
	for _, r := range batch.Records {
		decoded, err := decode(r.Data)
		if err != nil {
			return fmt.Errorf("record %q is not one that the test wrote: %w", r.Data, err)
		}
		f.deliveries = append(f.deliveries, delivery{record: decoded, worker: id, shard: batch.Shard.ID})
	}
	return nil
}

// drain returns once the worker has handed its shards over.
func (f *fleet) drain(id string) {
	w := f.workers[id]
	delete(f.workers, id)
	w.stop()
	check.OK(f.t, <-w.result)
}

// crash looks to the services and the other workers like kill -9: the worker's
// subscriptions end, and it neither checkpoints nor releases anything.
func (f *fleet) crash(id string) {
	w := f.workers[id]
	delete(f.workers, id)
	w.crashed.Store(true)
	w.stop()
}

func (f *fleet) history() history {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.deliveries)
}

// await gives up at once if a worker stops by itself, as it does when it lacks a permission.
func (f *fleet) await(what string, done func(history) bool) {
	f.t.Helper()
	await(f.t, what+" in group "+f.group, func() bool {
		for id, w := range f.workers {
			select {
			case err := <-w.result:
				f.t.Fatalf("worker %s of group %s stopped: %v", id, f.group, err)
			default:
			}
		}
		return done(f.history())
	})
}
