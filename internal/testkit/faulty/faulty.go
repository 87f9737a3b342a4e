// Package faulty puts a test between a worker and its store.
package faulty

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/shardlease/shardlease/refresher"
)

// ErrInjected is a failure of unknown outcome.
var ErrInjected = fmt.Errorf("%w: injected", refresher.ErrUnavailable)

// Op names a method of the store.
type Op string

// The methods.
const (
	Open   Op = "open"
	Get    Op = "get"
	List   Op = "list"
	Create Op = "create"
	Swap   Op = "swap"
	Delete Op = "delete"
)

// A Call is one request on its way to the store.
type Call struct {
	Op        Op
	Space     refresher.Space
	Key       string
	Old, Next refresher.Lease
	Freshness refresher.Freshness
	// Send delivers the request, and never times out. A write may be sent at any
	// time, even after its hook has returned, and more than once.
	Send func() error
	// Got and Listing are what a Get or a List that has been sent will return.
	Got     *refresher.Lease
	Listing *refresher.Listing
}

// Writes reports whether the call can change a row.
func (c Call) Writes() bool { return c.Op == Create || c.Op == Swap || c.Op == Delete }

// A Hook decides what becomes of a call, and what its caller is told.
type Hook func(context.Context, Call) error

// Store passes calls to Inner through a hook.
type Store struct {
	Inner refresher.Store
	// Dead fails every call from now on. Those under way can still be sent.
	Dead atomic.Bool
	hook atomic.Pointer[Hook]
}

// Set replaces the hook. With nil every call goes through.
func (s *Store) Set(hook Hook) { s.hook.Store(&hook) }

// FailIf returns a hook that fails the matching calls with err, without sending them.
func FailIf(err error, match func(Call) bool) Hook {
	return func(_ context.Context, c Call) error {
		if match(c) {
			return err
		}
		return c.Send()
	}
}

func (s *Store) call(ctx context.Context, c Call, send func(context.Context) error) error {
	if err := ctx.Err(); err != nil {
		return fmt.Errorf("%w: %w", refresher.ErrUnavailable, err)
	}
	if s.Dead.Load() {
		return ErrInjected
	}
	c.Send = func() error { return send(context.WithoutCancel(ctx)) }
	if hook := s.hook.Load(); hook != nil && *hook != nil {
		return (*hook)(ctx, c)
	}
	return c.Send()
}

// Open implements [refresher.Store].
func (s *Store) Open(ctx context.Context, kinds ...refresher.Kind) (traits refresher.Traits, err error) {
	err = s.call(ctx, Call{Op: Open}, func(ctx context.Context) (err error) {
		traits, err = s.Inner.Open(ctx, kinds...)
		return err
	})
	return traits, err
}

// Get implements [refresher.Store].
func (s *Store) Get(ctx context.Context, space refresher.Space, key string) (lease refresher.Lease, err error) {
	err = s.call(ctx, Call{Op: Get, Space: space, Key: key, Got: &lease}, func(ctx context.Context) (err error) {
		lease, err = s.Inner.Get(ctx, space, key)
		return err
	})
	return lease, err
}

// List implements [refresher.Store].
func (s *Store) List(ctx context.Context, space refresher.Space, freshness refresher.Freshness) (listing refresher.Listing, err error) {
	err = s.call(ctx, Call{Op: List, Space: space, Freshness: freshness, Listing: &listing}, func(ctx context.Context) (err error) {
		listing, err = s.Inner.List(ctx, space, freshness)
		return err
	})
	return listing, err
}

// Create implements [refresher.Store].
func (s *Store) Create(ctx context.Context, space refresher.Space, lease refresher.Lease) error {
	lease = lease.Clone()
	return s.call(ctx, Call{Op: Create, Space: space, Key: lease.Key, Next: lease}, func(ctx context.Context) error {
		return s.Inner.Create(ctx, space, lease)
	})
}

// Swap implements [refresher.Store].
func (s *Store) Swap(ctx context.Context, space refresher.Space, old, next refresher.Lease) error {
	old, next = old.Clone(), next.Clone()
	return s.call(ctx, Call{Op: Swap, Space: space, Key: old.Key, Old: old, Next: next}, func(ctx context.Context) error {
		return s.Inner.Swap(ctx, space, old, next)
	})
}

// Delete implements [refresher.Store].
func (s *Store) Delete(ctx context.Context, space refresher.Space, old refresher.Lease) error {
	old = old.Clone()
	return s.call(ctx, Call{Op: Delete, Space: space, Key: old.Key, Old: old}, func(ctx context.Context) error {
		return s.Inner.Delete(ctx, space, old)
	})
}
