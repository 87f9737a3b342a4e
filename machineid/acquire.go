package machineid

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"go.uber.org/zap"

	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/internal/startup"
	"github.com/shardlease/shardlease/internal/tenancy"
	"github.com/shardlease/shardlease/refresher"
)

// A listing that has been wrong this often is read again.
const maxMisses = 8

// Acquire leases an id: the instance's own earlier one if it can, else a released
// one, a new one, or an expired one, in that order. ctx bounds the call, and not the lease.
//
// It can take a lease duration to be sure that a holder is dead, even an earlier
// process of this instance. Acquire then waits for the clock to pass the id's
// watermark. It passes over ids for which that would take longer than
// [Config.MaxWait], and returns [ErrSkew] if there is no other.
func Acquire(ctx context.Context, cfg Config) (*Lease, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, err
	}
	s := search{cfg: cfg, rows: cfg.rows(), known: map[int]sighting{}}
	for s.hold == nil {
		var pause time.Duration
		var refusal error
		err := startup.Retry(ctx, cfg.Logger, func() error {
			if err := s.list(ctx); err != nil {
				return err
			}
			var ids []int
			ids, pause, refusal = s.choose()
			return s.claimOne(ctx, ids)
		})
		if err := errors.Join(err, refusal); err != nil {
			return nil, err
		}
		if s.hold == nil && !pace.Sleep(ctx, pause) {
			return nil, fmt.Errorf("waiting for an id in namespace %q to expire, which takes its holder's lease duration: %w", cfg.Namespace, ctx.Err())
		}
	}
	lease := start(cfg, s.rows, s.hold)
	if err := lease.awaitClock(ctx, time.Now()); err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), tenancy.BriefTimeout)
		defer cancel()
		return nil, errors.Join(err, lease.Release(ctx))
	}
	return lease, nil
}

// A search is what one call of Acquire has learned.
type search struct {
	cfg       Config
	rows      *tenancy.Rows
	known     map[int]sighting
	listing   tenancy.Listing // the latest
	contended bool            // an id was gone by the time it was tried
	hold      *tenancy.Hold
}

type sighting struct {
	tenancy.Row
	first time.Time // when any version of the row was first seen
}

// renewing reports whether the row has been seen to change.
func (s sighting) renewing() bool { return s.Seen.After(s.first) }

func (s *search) list(ctx context.Context) error {
	listing, err := s.rows.List(ctx)
	if err != nil {
		return err
	}
	if len(listing.Unreadable) > len(s.listing.Unreadable) {
		s.cfg.Logger.Warn("passing over machine ids that cannot be read", zap.Error(listing.Err()))
	}
	s.listing = listing
	before := s.known
	s.known = make(map[int]sighting, len(listing.Rows))
	for _, row := range listing.Rows {
		id, ok := idOf(row.Key)
		if !ok {
			continue
		}
		switch earlier, seen := before[id]; {
		case !seen || earlier.Owner == "":
			s.known[id] = sighting{row, row.Seen}
		case earlier.Version() != row.Version():
			s.known[id] = sighting{row, earlier.first}
		default:
			s.known[id] = earlier
		}
	}
	return nil
}

// claimOne reads each row again before it writes, since a read costs a fifth of a write that fails.
func (s *search) claimOne(ctx context.Context, ids []int) error {
	for _, id := range ids[:min(len(ids), maxMisses)] {
		row, err := s.rows.Read(ctx, strconv.Itoa(id))
		if err != nil {
			return err
		}
		listed, ok := s.known[id]
		if !ok {
			listed.Row = tenancy.Sight(refresher.Unwritten(row.Key))
		}
		if row.Version() == listed.Version() {
			s.hold, err = s.rows.Take(ctx, listed.Row, s.cfg.LeaseDuration, func(next *refresher.Lease) {
				next.Timed.Fence++
				next.Timed.Holder, next.Timed.Stable = s.cfg.Instance, s.cfg.Stable
			})
			if !refresher.Moved(err) {
				delete(s.known, id) // what a failed claim has written is no renewal
				return err
			}
		}
		s.contended = true
	}
	return nil
}

func idOf(key string) (int, bool) {
	id, err := strconv.Atoi(key)
	return id, err == nil && id >= 0 && strconv.Itoa(id) == key
}
