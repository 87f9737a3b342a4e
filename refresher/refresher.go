package refresher

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// A listing of the leases can have many pages, so it may take as long as this
// many other calls, and at least a minute.
const callsPerListing = 12

// Renewals do not wait for other writes, and only this many make each other wait.
// That is how many leases can be renewed one by one while every reply is nearly too late.
const maxRenewals = 512

// A Refresher reads and writes the rows of one space.
type Refresher struct {
	store    Store
	space    Space
	timeout  time.Duration
	writes   queue
	renewals chan struct{} // one token for each under way
	// renewalThrottled is when a renewal last was, or nil.
	renewalThrottled atomic.Pointer[time.Time]
}

// New returns a Refresher on an opened store. It gives up on a call after timeout.
func New(store Store, space Space, timeout time.Duration) *Refresher {
	return &Refresher{
		store: store, space: space, timeout: timeout,
		writes: queue{timeout: timeout}, renewals: make(chan struct{}, maxRenewals),
	}
}

// Backlog returns the store's [ErrThrottled] for as long as writes are held back because of it, and otherwise nil.
func (r *Refresher) Backlog() error { return r.writes.backlog() }

// YieldTo makes this space's writes slow down further while renewals in another are throttled.
// It comes before any write.
func (r *Refresher) YieldTo(other *Refresher) { r.writes.yieldsTo = other }

// Get returns the latest version of a lease, or [ErrNotFound].
func (r *Refresher) Get(ctx context.Context, key string) (Lease, error) {
	if err := CheckName("lease key", key, MaxKey); err != nil {
		return Lease{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	return r.store.Get(ctx, r.space, key)
}

// List returns the leases, sorted by key.
func (r *Refresher) List(ctx context.Context, freshness Freshness) (Listing, error) {
	timeout := r.timeout
	if r.space.Kind == Leases || r.space.Kind.Timed() {
		timeout = max(callsPerListing*timeout, time.Minute)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	listing, err := r.store.List(ctx, r.space, freshness)
	slices.SortFunc(listing.Leases, func(a, b Lease) int { return strings.Compare(a.Key, b.Key) })
	return listing, err
}

// Create stores a new lease with counter 0, or returns [ErrConflict] if the key
// exists. It sends one request only: a second could land after the row had been
// created, used and deleted, and bring it back.
func (r *Refresher) Create(ctx context.Context, lease Lease) (*Handle, error) {
	if err := lease.Check(); err != nil {
		return nil, err
	}
	lease = lease.Clone()
	slices.Sort(lease.Parents)
	lease.Parents = slices.Compact(lease.Parents)
	lease.Counter, lease.WriteID = 0, newWriteID()

	h := r.Handle(lease)
	err := r.writes.send(ctx, time.Time{}, nil, func() error {
		ctx, cancel := context.WithTimeout(ctx, r.timeout)
		defer cancel()
		h.current.sent = time.Now()
		return r.store.Create(ctx, r.space, lease)
	})
	if err != nil {
		return nil, err
	}
	return h, nil
}

// Handle returns a handle whose first write expects the row to be as given.
func (r *Refresher) Handle(lease Lease) *Handle {
	return &Handle{
		refresher: r, turn: make(chan struct{}, 1), sending: make(chan struct{}, 1), hurried: make(chan struct{}),
		current: version{lease: lease.Clone()},
	}
}

// put makes one conditional write.
func (r *Refresher) put(ctx context.Context, old, next Lease) error {
	if old.Counter == unwritten {
		return r.store.Create(ctx, r.space, next)
	}
	return r.store.Swap(ctx, r.space, old, next)
}

// Sixty bits are plenty among the writes that expect one version of one row,
// and every worker reads every roster row's id each second.
func newWriteID() string { return rand.Text()[:12] }
