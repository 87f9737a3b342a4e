package landlord

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"go.uber.org/zap"

	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/internal/startup"
	"github.com/shardlease/shardlease/internal/tenancy"
	"github.com/shardlease/shardlease/refresher"
)

// TryAcquire returns a lease, or [ErrHeld] if someone else has it. ctx bounds the
// call, and not the lease.
//
// A dead holder's lease is granted once it has been seen unchanged for its
// duration: by earlier calls on this landlord, or on Linux by earlier processes on
// this host. Callers that come from a new host each time would never get there, so
// there is one case in which the call waits: it is this landlord's first try to find
// the resource held, and another saw the lease as it is over two durations ago. It
// then watches for up to the holder's duration, or until ctx ends. A holder that
// is renewing never causes that.
func (l *Landlord) TryAcquire(ctx context.Context, request Request) (*Lease, error) {
	if err := request.check(); err != nil {
		return nil, err
	}
	row, stranded, err := l.look(ctx, request.Name)
	if stranded {
		if row, err = l.rows.Watch(ctx, row); ctx.Err() != nil {
			return nil, fmt.Errorf("%w: %w", heldError(row), ctx.Err())
		}
	}
	for err == nil {
		if !row.Available() {
			return nil, heldError(row)
		}
		var lease *Lease
		if lease, row, err = l.take(ctx, request, row); lease != nil {
			return lease, nil
		}
	}
	return nil, classify(ctx, err)
}

// Acquire waits for a lease. ctx bounds the wait, and not the lease. Once it has
// reached the store it rides out failures that may pass. If ctx ends, the error
// wraps ctx's, and [ErrHeld] or [ErrStore] if that is what it was waiting for.
func (l *Landlord) Acquire(ctx context.Context, request Request) (*Lease, error) {
	if err := request.check(); err != nil {
		return nil, err
	}
	if err := startup.Retry(ctx, l.cfg.Logger, func() error { return l.rows.Open(ctx) }); err != nil {
		return nil, classify(ctx, err)
	}
	leave, ok := l.queues.enter(ctx, request.Name)
	if !ok {
		return nil, fmt.Errorf("%w: %q, or others here are ahead: %w", ErrHeld, request.Name, ctx.Err())
	}
	defer leave()
	backoff := pace.Backoff{Min: 100 * time.Millisecond, Max: 3 * time.Second}
	for {
		began := time.Now()
		lease, err := l.await(ctx, request)
		if err == nil || errors.Is(err, ErrDenied) || refresher.Permanent(err) || ctx.Err() != nil {
			return lease, classify(ctx, err)
		}
		if time.Since(began) > 2*tenancy.BriefTimeout {
			backoff.Reset()
		}
		l.cfg.Logger.Warn("cannot reach the lease; still waiting", zap.String("name", request.Name), zap.Error(err))
		if !backoff.Wait(ctx) {
			return nil, classify(ctx, err)
		}
	}
}

// await waits for a lease until anything fails.
func (l *Landlord) await(ctx context.Context, request Request) (lease *Lease, err error) {
	row, _, err := l.look(ctx, request.Name)
	for lease == nil && err == nil {
		if row.Available() {
			lease, row, err = l.take(ctx, request, row)
			continue
		}
		row, err = l.rows.Watch(ctx, row)
		if row = l.memory.recall(row); ctx.Err() != nil {
			return nil, fmt.Errorf("%w: %w", heldError(row), ctx.Err())
		}
	}
	return lease, err
}

// take returns a lease, or after a lost race the row as it is now.
func (l *Landlord) take(ctx context.Context, request Request, row tenancy.Row) (*Lease, tenancy.Row, error) {
	d, err := l.cfg.Policy.grant(request, false)
	if err != nil {
		return nil, row, err
	}
	hold, err := l.rows.Take(ctx, row, d, func(next *refresher.Lease) {
		next.Timed.Fence++
		next.Timed.Holder, next.Fields = l.cfg.Holder, maps.Clone(request.Fields)
	})
	if conflict, ok := errors.AsType[*refresher.ConflictError](err); ok {
		return nil, l.memory.recall(tenancy.Sight(conflict.Stored)), nil
	}
	if err != nil {
		return nil, row, err
	}
	lease := newLease(l, hold, request.Duration)
	if row.Owner != "" {
		lease.predecessor = new(describe(row))
	}
	return lease, row, nil
}

func heldError(row tenancy.Row) error {
	return fmt.Errorf("%w: %q, by %q with fence %d", ErrHeld, row.Key, row.Timed.Holder, row.Timed.Fence)
}
