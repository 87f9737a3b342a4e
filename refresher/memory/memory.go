// Package memory is a [refresher.Store] that lives in one process, for tests
// and demonstrations. Workers that are given the same Store form a fleet.
package memory

import (
	"context"
	"fmt"
	"sync"

	"github.com/shardlease/shardlease/refresher"
)

// Store keeps leases in memory. The zero value is an empty store.
type Store struct {
	mu     sync.Mutex
	spaces map[refresher.Space]rows
}

type rows map[string]refresher.Lease

// Open implements [refresher.Store].
func (*Store) Open(context.Context, ...refresher.Kind) (refresher.Traits, error) {
	return refresher.Traits{}, nil
}

// Get implements [refresher.Store].
func (s *Store) Get(ctx context.Context, space refresher.Space, key string) (lease refresher.Lease, err error) {
	err = s.with(ctx, space, func(rows rows) error {
		stored, ok := rows[key]
		if !ok {
			return fmt.Errorf("%w: %q", refresher.ErrNotFound, key)
		}
		lease = stored.Clone()
		return nil
	})
	return lease, err
}

// List implements [refresher.Store].
func (s *Store) List(ctx context.Context, space refresher.Space, _ refresher.Freshness) (listing refresher.Listing, err error) {
	err = s.with(ctx, space, func(rows rows) error {
		listing.Leases = make([]refresher.Lease, 0, len(rows))
		for _, lease := range rows {
			listing.Leases = append(listing.Leases, lease.Clone())
		}
		return nil
	})
	return listing, err
}

// Create implements [refresher.Store].
func (s *Store) Create(ctx context.Context, space refresher.Space, lease refresher.Lease) error {
	return s.with(ctx, space, func(rows rows) error {
		if _, exists := rows[lease.Key]; exists {
			return refresher.ErrConflict
		}
		rows[lease.Key] = lease.Clone()
		return nil
	})
}

// Swap implements [refresher.Store].
func (s *Store) Swap(ctx context.Context, space refresher.Space, old, next refresher.Lease) error {
	return s.Transaction(func() error { return nil })(ctx, space, old, next)
}

// Transaction returns a transaction for a handler to commit together with its
// checkpoint. apply is called only if the write to the lease will succeed, and
// must not use the Store. If it returns an error the lease is not written, and
// the transaction fails with [refresher.ErrRejected].
func (s *Store) Transaction(apply func() error) refresher.Transaction {
	return func(ctx context.Context, space refresher.Space, old, next refresher.Lease) error {
		return s.ifUnchanged(ctx, space, old, func(rows rows) error {
			if err := apply(); err != nil {
				return fmt.Errorf("%w: %w", refresher.ErrRejected, err)
			}
			rows[old.Key] = next.Clone()
			return nil
		})
	}
}

// Delete implements [refresher.Store].
func (s *Store) Delete(ctx context.Context, space refresher.Space, old refresher.Lease) error {
	return s.ifUnchanged(ctx, space, old, func(rows rows) error {
		delete(rows, old.Key)
		return nil
	})
}

func (s *Store) ifUnchanged(ctx context.Context, space refresher.Space, old refresher.Lease, write func(rows) error) error {
	return s.with(ctx, space, func(rows rows) error {
		if stored, ok := rows[old.Key]; !ok || !old.SameVersion(stored) {
			return refresher.ErrConflict
		}
		return write(rows)
	})
}

func (s *Store) with(ctx context.Context, space refresher.Space, use func(rows) error) error {
	if err := ctx.Err(); err != nil {
		return fmt.Errorf("%w: %w", refresher.ErrUnavailable, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.spaces == nil {
		s.spaces = map[refresher.Space]rows{}
	}
	if s.spaces[space] == nil {
		s.spaces[space] = rows{}
	}
	return use(s.spaces[space])
}
