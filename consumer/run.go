package consumer

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/metrics"
)

// A run takes one shard's records to its handler, for as long as its lease is held.
// It surrounds a scheduler with goroutines: one that opens and closes the handler, one
// for each call (call.go), one that reads (read.go) and one that keeps time (tend.go).
// They all reach it through step.
type run struct {
	cfg     *Config
	stream  *stream
	budget  *budget
	lease   *coordinator.Lease
	labels  metrics.Labels
	shard   *Shard
	handler ShardHandler

	// held ends with the lease. wanted also ends when the lease is asked for,
	// which interrupts reading and waiting but never the handler.
	held, wanted context.Context
	askedFor     <-chan struct{}
	goroutines   sync.WaitGroup
	// over is closed when the handler's last call has returned.
	over chan struct{}
	// These ring when the handler has acknowledged records, and when the scheduler's problem has changed.
	acked, troubled pace.Bell
	commits

	mu        sync.Mutex
	scheduler *scheduler
	stepState
	readState
	staging
}

func (c *Consumer) runShard(ctx context.Context, lease *coordinator.Lease) error {
	asked := lease.Asked()
	s, err := c.stream(lease.Key())
	if err != nil {
		return err // it has just been removed, and the lease is about to go
	}
	running, stop := context.WithCancel(ctx)
	wanted, stopReading := context.WithCancel(running)
	stored := lease.Progress()
	r := &run{
		cfg: &c.cfg, stream: s, budget: c.budget, lease: lease,
		labels: metrics.Labels{Group: c.cfg.Group, Lease: lease.Key()},
		held:   ctx, wanted: wanted, askedFor: asked,
		over: make(chan struct{}), acked: pace.NewBell(), troubled: pace.NewBell(),
		scheduler: newScheduler(surroundings{&c.cfg, &c.evidence, c.budget, &s.filledLimit}, stored, time.Now()),
		stepState: stepState{alarm: time.NewTimer(time.Hour)},
		readState: readState{nextPageDue: time.Now()},
		staging:   staging{stagedIdle: stored.Checkpoint.IdleUntil},
	}
	r.shard = &Shard{Stream: s.source.Name(), ID: strings.TrimPrefix(lease.Key(), s.prefix), hold: r}

	defer c.track(r)()
	if s.can.Mirror != nil {
		defer c.mirrored.follow(r)()
	}
	r.goroutines.Go(func() { r.tend(running, stopReading, stored) })
	r.goroutines.Go(r.read)
	err = r.consume()
	stop()
	r.goroutines.Wait()
	r.stageRanges()
	return err
}

func (r *run) consume() error {
	opened := r.retry(r.wanted, "cannot open shard", r.open)
	r.update(func(time.Time) {
		r.scheduler.opened = true
		r.scheduler.stopped = r.scheduler.stopped || !opened
	})
	<-r.over
	switch {
	case !opened:
		return nil
	case r.drained && r.lease.Err() == nil:
		return r.finish()
	}
	r.part()
	return nil
}

func (r *run) open() error {
	return r.newWatchdog().open(func(ctx context.Context) (err error) {
		r.handler, err = r.cfg.OpenShard(ctx, r.shard)
		if err == nil && r.handler == nil {
			return errors.New("OpenShard returned no handler and no error")
		}
		return err
	})
}

// part closes a shard that has been asked for or lost.
func (r *run) part() {
	if r.lease.Err() != nil || r.held.Err() != nil {
		_ = r.close(Lost) // nothing more can be stored
		return
	}
	// The handoff timeout bounds this.
	var err error
	r.retry(r.held, "cannot close shard", func() error {
		if err = r.close(Asked); isPermanent(err) {
			return nil
		}
		return err
	})
	r.awaitAcks(isPermanent(err))
}

// finish closes a shard that has ended.
func (r *run) finish() error {
	flush := func() error { return r.close(Ended) }
	if flush() != nil && !r.retry(r.wanted, "cannot close shard", flush) {
		r.part()
	} else if r.awaitAcks(false) {
		r.nameChildren()
		return coordinator.ErrFinished
	}
	return nil
}

// nameChildren lets the shard's children start at once. If it fails, the leader finds them a little later.
func (r *run) nameChildren() {
	r.mu.Lock()
	children := r.children
	r.mu.Unlock()
	if len(children) == 0 {
		return
	}
	specs, err := r.stream.childSpecs(r.wanted, children)
	if err == nil {
		err = r.lease.SetChildren(specs...)
	}
	if err != nil {
		r.cfg.Logger.Debug("the children are left for the leader to find", zap.String("lease", r.lease.Key()), zap.Error(err))
	}
}

func (r *run) close(reason Reason) error {
	return r.newWatchdog().call(func(ctx context.Context) error { return r.handler.Close(ctx, reason) })
}

// awaitAcks waits until no commit is in doubt, and for the records that the handler
// has accepted, unless it has abandoned them. The handoff timeout bounds that.
func (r *run) awaitAcks(abandoned bool) bool {
	for r.held.Err() == nil {
		err := r.settle(r.held)
		r.mu.Lock()
		waiting := r.scheduler.ledger.awaitsAcks()
		r.mu.Unlock()
		if err == nil && (abandoned || !waiting) {
			return true
		}
		r.acked.Wait(r.held, time.Second)
	}
	return false
}

// retry reports whether step succeeded before ctx ended or the lease was lost. It
// reads the lease's clock, so that a process that was frozen starts nothing new.
func (r *run) retry(ctx context.Context, problem string, step func() error) bool {
	defer r.lease.Report(problem, nil)
	backoff := newBackoff()
	for ctx.Err() == nil && r.lease.Err() == nil {
		err := step()
		if err == nil {
			return true
		}
		if ctx.Err() == nil {
			r.lease.Report(problem, err)
		}
		backoff.Wait(ctx)
	}
	return false
}
