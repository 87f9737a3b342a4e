package refresher

import (
	"context"
	"errors"
	"sort"
	"strings"
)

// Find returns the lease with the key, in a listing sorted by [Refresher.List].
func (l Listing) Find(key string) (Lease, bool) {
	i, found := sort.Find(len(l.Leases), func(i int) int { return strings.Compare(key, l.Leases[i].Key) })
	if !found {
		return Lease{}, false
	}
	return l.Leases[i], true
}

// Waiting returns, for each listed lease that must not run yet, a parent that
// it waits for. A parent that is finished or gone holds nobody up. A retired one
// does, since it may be about to return; see [Handle.DropParents].
func (r *Refresher) Waiting(ctx context.Context, listing Listing) (map[string]string, error) {
	waiting := map[string]string{}
	for _, child := range listing.Leases {
		if child.Closed() {
			continue
		}
		for _, key := range child.Parents {
			open, err := r.parentOpen(ctx, listing, child, key)
			if err != nil {
				return nil, err
			}
			if open {
				waiting[child.Key] = key
				break
			}
		}
	}
	return waiting, nil
}

func (r *Refresher) parentOpen(ctx context.Context, listing Listing, child Lease, key string) (bool, error) {
	if parent, listed := listing.Find(key); listed {
		return !parent.Finished(), nil
	}
	if listing.Unreadable[key] != nil {
		return true, nil
	}
	if child.Counter > 0 { // it has run, so its parents were found to be done
		return false, nil
	}
	// A listing is no snapshot: it can show a new child and miss the parent that
	// was created just before.
	parent, err := r.Get(ctx, key)
	switch {
	case errors.Is(err, ErrNotFound), errors.Is(err, ErrInvalid):
		return false, nil
	case errors.Is(err, ErrUnreadable):
		return true, nil
	}
	return !parent.Finished(), err
}
