package consumer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/refresher"
)

// This file has what a run does for the methods of its Shard.

// commits is the part of a run that follows the handler's own writes to the lease.
type commits struct {
	// unheard is set while a commit has landed and the handler may think that it failed.
	unheard atomic.Bool
	// committed is how far the latest commit reaches, if it lands.
	committed atomic.Pointer[span]
	// excuses counts the writes that failed through no fault of the records.
	excuses atomic.Int64
}

var errConcurrent = fmt.Errorf("%w with a Concurrency above 1: Checkpoint, Prepare and Commit cover all earlier "+
	"records, and those of other keys may not have been handled; use Ack", refresher.ErrInvalid)

func (r *run) fence() int64                  { return r.lease.Fence() }
func (r *run) pending() *refresher.Pending   { return r.lease.Progress().Pending }
func (r *run) asked() <-chan struct{}        { return r.askedFor }
func (r *run) report(what string, err error) { r.lease.Report(what, err) }

func (r *run) ack(records []Record) (err error) {
	defer r.acked.Ring()
	r.update(func(time.Time) {
		if foreign := r.scheduler.ledger.ack(records); foreign != nil {
			err = r.refuse(foreign, errForeign)
			return
		}
		err = r.stageCheckpoint()
	})
	return err
}

func (r *run) checkpoint(ctx context.Context, record Record) error {
	return r.write(ctx, func() error {
		if err := r.ackThrough(record); err != nil {
			return err
		}
		return r.lease.Update(ctx, nil)
	})
}

func (r *run) prepare(ctx context.Context, record Record, state []byte) error {
	return r.write(ctx, func() error {
		if err := r.checkOutstanding(record); err != nil {
			return err
		}
		return r.lease.Update(ctx, func(p *coordinator.Progress) { p.Pending = pendingAt(record, state) })
	})
}

func pendingAt(record Record, state []byte) *refresher.Pending {
	return &refresher.Pending{Position: record.Position, SubSequence: record.SubSequence, State: state}
}

func (r *run) commit(ctx context.Context, record Record, tx refresher.Transaction) error {
	// This runs once an earlier commit has been settled.
	change := func(p *coordinator.Progress) error {
		if r.unheard.Swap(false) {
			return fmt.Errorf("%w commit: the previous one, which returned an error, had committed", refresher.ErrInvalid)
		}
		if err := r.checkOutstanding(record); err != nil {
			return err
		}
		r.committed.Store(&span{last: record.ordinal, to: record.Checkpoint()})
		advance(p, record.Checkpoint())
		return nil
	}
	landed := func() {
		r.unheard.Store(true)
		_ = r.ackThrough(record) // fails only if the lease is gone
	}
	return r.write(ctx, func() error {
		err := r.lease.Commit(ctx, change, tx, landed)
		if err == nil {
			r.unheard.Store(false)
		}
		return err
	})
}

// write makes one of the handler's writes to the lease. It notes an excuse by itself,
// since the error that the handler then returns may have lost this one.
func (r *run) write(ctx context.Context, write func() error) error {
	if r.cfg.Concurrency > 1 {
		r.excuses.Add(1)
		return errConcurrent
	}
	tooLate := ctx.Err() != nil // the handler used up its own time
	err := write()
	if !tooLate && storeFailed(err) {
		r.excuses.Add(1)
	}
	return err
}

// storeFailed includes a conflict on the lease's own row, as with an earlier write that landed late.
func storeFailed(err error) bool {
	return !errors.Is(err, refresher.ErrRejected) && slices.ContainsFunc([]error{
		refresher.ErrConflict, refresher.ErrThrottled, refresher.ErrUnavailable, refresher.ErrTable, refresher.ErrDenied,
		coordinator.ErrNotHeld, context.DeadlineExceeded,
	}, func(failure error) bool { return errors.Is(err, failure) })
}

// settle learns the outcome of a commit that was left in doubt.
func (r *run) settle(ctx context.Context) error {
	if !r.lease.InDoubt() {
		return nil
	}
	return r.lease.Update(ctx, nil)
}

func (r *run) ackThrough(record Record) (err error) {
	defer r.acked.Ring()
	r.update(func(time.Time) {
		if err = r.refuse(&record, r.scheduler.ledger.ackThrough(&record)); err == nil {
			err = r.stageCheckpoint()
		}
	})
	return err
}

func (r *run) checkOutstanding(record Record) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.refuse(&record, r.scheduler.ledger.checkOutstanding(&record))
}

// refuse returns nil if there is no reason to.
func (r *run) refuse(record *Record, reason error) error {
	if reason == nil {
		return nil
	}
	return fmt.Errorf("%w record %s for shard %s: %w", refresher.ErrInvalid, record.Position, r.shard.ID, reason)
}
