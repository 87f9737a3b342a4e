// Package tenancy is the core of packages landlord and machineid: leases that
// are renewed one by one, each with a duration of its own.
//
// A holder trusts its lease until a deadline that counts from when it sent its
// last renewal. Anyone who has seen the row unchanged for the duration may take
// it. Rows are never deleted, so no late write can land on a later lease.
package tenancy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/shardlease/shardlease/internal/expiry"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/refresher"
)

// A watcher reads this often on average, at random moments so that a crowd does
// not act at once. One partition key serves 300 watchers.
const pollEvery = 100 * time.Millisecond

// BriefTimeout bounds a call that is not worth a long wait.
const BriefTimeout = 5 * time.Second

// Rows are the leases of one space.
type Rows struct {
	store  refresher.Store
	kinds  []refresher.Kind
	rows   *refresher.Refresher
	lost   error
	opened atomic.Bool
}

// New does no I/O. Whatever ends a lease wraps lost. Opening also prepares the store for the other kinds.
func New(store refresher.Store, space refresher.Space, lost error, others ...refresher.Kind) *Rows {
	// A row is read before its duration is known.
	rows := refresher.New(store, space, expiry.MaxCallTimeout)
	return &Rows{store: store, kinds: append(others, space.Kind), rows: rows, lost: lost}
}

// ProcessName is the host name and the process id.
func ProcessName() string {
	host, _ := os.Hostname() // the name is only shown
	return fmt.Sprintf("%.200s-%d", cmp.Or(host, "unknown"), os.Getpid())
}

// Open opens the store, unless that has been done.
func (r *Rows) Open(ctx context.Context) error {
	if r.opened.Load() {
		return nil
	}
	_, err := r.store.Open(ctx, r.kinds...)
	if err == nil {
		r.opened.Store(true)
	}
	return err
}

// StoreTime estimates the time at the store.
func (r *Rows) StoreTime() time.Time {
	now := time.Now
	if clock, ok := r.store.(refresher.Clock); ok {
		now = clock.Now
	}
	return now().UTC().Truncate(time.Millisecond)
}

// A Row is a lease as it was read. Its Timed is never nil.
type Row struct {
	refresher.Lease
	// Seen is when this version was first seen.
	Seen time.Time
}

// Sight returns the Row of a lease that has just been read.
func Sight(lease refresher.Lease) Row {
	if lease.Timed == nil {
		lease.Timed = &refresher.Timed{Duration: expiry.DefaultDuration}
	}
	return Row{lease, time.Now()}
}

// Version is different after every write, even if the row was deleted by hand in between.
func (r Row) Version() string { return fmt.Sprint(r.Counter, "/", r.WriteID) }

// Lapse is when the lease has expired, if the row stays as it is.
func (r Row) Lapse() time.Time { return expiry.Lapse(r.Seen, r.Timed.Duration) }

// Available reports whether the lease is free or has expired.
func (r Row) Available() bool { return r.Owner == "" || !time.Now().Before(r.Lapse()) }

// Read returns a row, which is a free one if the key has never been used.
func (r *Rows) Read(ctx context.Context, key string) (Row, error) {
	if err := r.Open(ctx); err != nil {
		return Row{}, err
	}
	lease, err := r.rows.Get(ctx, key)
	if errors.Is(err, refresher.ErrNotFound) {
		lease, err = refresher.Unwritten(key), nil
	}
	return Sight(lease), err
}

// A Listing is every row of a space.
type Listing struct {
	Rows       []Row // sorted by key
	Unreadable map[string]error
}

// Err says which rows could not be read.
func (l Listing) Err() (err error) {
	for _, key := range slices.Sorted(maps.Keys(l.Unreadable)) {
		err = errors.Join(err, l.Unreadable[key])
	}
	return err
}

// List reads every row.
func (r *Rows) List(ctx context.Context) (Listing, error) {
	if err := r.Open(ctx); err != nil {
		return Listing{}, err
	}
	listing, err := r.rows.List(ctx, refresher.Consistent)
	rows := make([]Row, len(listing.Leases))
	for i, lease := range listing.Leases {
		rows[i] = Sight(lease)
	}
	return Listing{rows, listing.Unreadable}, err
}

// Watch returns the row once it has changed or is available.
func (r *Rows) Watch(ctx context.Context, row Row) (Row, error) {
	for !row.Available() {
		if !pace.Sleep(ctx, min(pollEvery*3/4+rand.N(pollEvery/2), time.Until(row.Lapse()))) {
			return row, ctx.Err()
		}
		latest, err := r.Read(ctx, row.Key)
		if err != nil {
			return row, err
		}
		if latest.Version() != row.Version() {
			return latest, nil
		}
	}
	return row, nil
}
