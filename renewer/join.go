package renewer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/shardlease/shardlease/internal/batch"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/internal/term"
	"github.com/shardlease/shardlease/refresher"
)

// Initialize joins, unless the worker has joined already, and picks up the
// leases of this worker id's earlier incarnations that have ended. An exclusive
// id ends them at once. Otherwise call it again once they have been ended.
func (r *Renewer) Initialize(ctx context.Context) error {
	if err := r.Join(ctx); err != nil {
		return err
	}
	roster, err := r.roster.List(ctx, refresher.Consistent)
	if err != nil {
		return err
	}
	listing, err := r.leases.List(ctx, refresher.Consistent)
	if err != nil {
		return err
	}
	waiting, err := r.leases.Waiting(ctx, listing)
	if err != nil {
		return err
	}
	return batch.Each(listing.Leases, func(lease refresher.Lease) error {
		if lease.Closed() || waiting[lease.Key] != "" || lease.HandoffFrom != "" || !r.Scope().Covers(lease) {
			return nil
		}
		owner, listed := roster.Find(lease.Owner)
		ended := listed && owner.Owner == "" && r.namesake(owner)
		underKCL := r.cfg.Exclusive && lease.Owner == r.cfg.WorkerID
		if !ended && !underKCL {
			return nil
		}
		if _, err := r.Take(ctx, lease, "picked up from an earlier incarnation"); !refresher.Moved(err) {
			return err
		}
		return nil
	})
}

// Join opens the store and enters the roster as a new incarnation, unless the
// current one is still valid. It ends this process's earlier incarnations, and
// for an exclusive id those of other processes. It may be called again after a
// failure, except [ErrSuperseded].
func (r *Renewer) Join(ctx context.Context) error {
	r.joining.Lock()
	defer r.joining.Unlock()
	if r.incarnation().term.Err() == nil {
		return nil
	}
	if !r.joinedBefore {
		traits, err := r.cfg.Store.Open(ctx, refresher.Leases, refresher.Roster, refresher.Orders)
		if err != nil {
			return err
		}
		r.kcl, r.perLease = traits.KCL, r.cfg.Renewal == PerLease || r.cfg.Renewal == Auto && traits.KCL
	}
	predecessors, err := r.predecessors(ctx)
	if err != nil {
		return err
	}
	in, err := r.enter(ctx)
	if err != nil {
		return err
	}
	// The heir is in the roster by now, so that others leave these workers' leases to it.
	err = r.renewDuring(ctx, in, func() error {
		return batch.Each(predecessors, func(row refresher.Lease) error { return r.end(ctx, r.roster.Handle(row)) })
	})
	if err != nil {
		in.term.End(errNotJoined)
		return err
	}
	r.joinedBefore, r.rivals = true, map[string]rival{}
	r.mu.Lock()
	r.current, in.status.Pool = in, r.Scope().Pool
	r.mu.Unlock()
	context.AfterFunc(in.term.Context(), func() {
		for _, h := range r.holdings(in.held) {
			r.withdraw(h, ErrLost, nil)
		}
	})
	r.cfg.Logger.Info("joined the group", zap.String("as", in.key))
	return nil
}

// predecessors returns the live roster rows that joining is to end.
func (r *Renewer) predecessors(ctx context.Context) ([]refresher.Lease, error) {
	roster, err := r.roster.List(ctx, refresher.Consistent)
	if err != nil {
		return nil, err
	}
	for _, err := range roster.Unreadable {
		if errors.Is(err, refresher.ErrNewerFormat) {
			return nil, err
		}
	}
	var rows []refresher.Lease
	for _, row := range roster.Leases {
		switch {
		case row.Owner == "" || row.Worker == nil:
		case refresher.ParseIdentity(row.Key).Process == r.identity.Process, r.cfg.Exclusive && !r.joinedBefore && r.namesake(row):
			rows = append(rows, row)
		case row.Worker.Exclusive && r.joinedBefore && r.namesake(row):
			if err := r.judgeRival(row); err != nil {
				return nil, err
			}
		}
	}
	return rows, nil
}

// A rival is another process's claim to this worker's id, as observed so far.
type rival struct {
	counter int64
	since   time.Time
	moves   int
}

// judgeRival returns nil once the row has shown itself dead. It may be a later
// process, or only the join of an earlier one that arrived late.
func (r *Renewer) judgeRival(row refresher.Lease) error {
	seen, known := r.rivals[row.Key]
	if !known || seen.counter != row.Counter {
		seen = rival{counter: row.Counter, since: time.Now(), moves: seen.moves + 1}
		r.rivals[row.Key] = seen
	}
	switch {
	case seen.moves > 2:
		return fmt.Errorf("%w: another process runs with the exclusive id %q; give each process its own id", ErrSuperseded, r.cfg.WorkerID)
	case time.Since(seen.since) > row.Worker.Duration/2:
		return nil
	}
	return fmt.Errorf("waiting to see whether %s, which claims this worker's id, is alive", row.Key)
}

func (r *Renewer) namesake(row refresher.Lease) bool {
	return row.Worker != nil && row.Worker.Pool == r.Scope().Pool && refresher.ParseIdentity(row.Key).ID == r.cfg.WorkerID
}

// enter never uses a key twice: a second join could land after the first had
// been ended and reaped, and bring it back to life.
func (r *Renewer) enter(ctx context.Context) (*incarnation, error) {
	r.identity.Join++
	status := refresher.Worker{
		State: refresher.Joining, Duration: r.cfg.LeaseDuration, Pool: r.Scope().Pool, Exclusive: r.cfg.Exclusive,
		Capacity: r.cfg.Capacity,
	}
	r.perLease = r.perLease || r.metKCL.Load()
	// KCL would steal back whatever a heavier worker took, for ever.
	if r.kcl && r.perLease && status.Weight > 1 {
		status.Weight = 0
		r.cfg.Logger.Warn("the weight has no effect until per-lease renewal is turned off, since KCL's workers know of no weights")
	}
	// The key says who the worker is, so any owner will do, and a short one is cheap to poll.
	row, err := r.roster.Create(ctx, refresher.Lease{Key: r.identity.Key(), Owner: "self", Worker: new(status)})
	if err != nil {
		return nil, err
	}
	return &incarnation{
		key: r.identity.Key(), row: row, status: status, kcl: r.kcl, perLease: r.perLease,
		term: term.New(context.WithoutCancel(ctx), r.cfg.deadline(row.Sent()), errWorkerExpired),
		held: map[string]*holding{}, pending: map[string]*holding{},
	}, nil
}

// end ends a worker lease, even one that is being renewed.
func (r *Renewer) end(ctx context.Context, row *refresher.Handle) error {
	for {
		err := row.Evict(ctx)
		conflict, isConflict := errors.AsType[*refresher.ConflictError](err)
		switch {
		case isConflict && conflict.Stored.Owner != "":
			row = r.roster.Handle(conflict.Stored)
		case refresher.Moved(err):
			return nil
		default:
			return err
		}
	}
}

// Leave releases every lease and ends the worker lease. It keeps trying until
// ctx ends or the worker lease is lost, since a release that fails takes the
// last progress with it. Whatever it fails to release can be taken once the
// worker lease has ended or expired.
func (r *Renewer) Leave(ctx context.Context) error {
	in := r.incarnation()
	if in.row == nil {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(in.term.Context(), cancel)()
	err := r.renewDuring(ctx, in, func() error {
		backoff := pace.Backoff{Min: r.cfg.CallTimeout() / 100, Max: r.cfg.CallTimeout() / 10}
		err := r.ClearCurrentlyHeldLeases(ctx)
		for err != nil && backoff.Wait(ctx) {
			err = r.ClearCurrentlyHeldLeases(ctx)
		}
		in.term.End(ErrHandedOver) // which cancels any renewal
		return err
	})
	if cause := in.term.Err(); errors.Is(cause, ErrLost) {
		err = cause
	}
	// With every lease released, a row that stays behind only has to expire.
	endCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), r.cfg.CallTimeout())
	defer cancel()
	if err := r.end(endCtx, in.row); err != nil {
		r.cfg.Logger.Warn("could not end the worker lease, so it will expire", zap.Error(err))
	}
	return err
}
