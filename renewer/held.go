package renewer

import (
	"context"
	"maps"
	"slices"

	"github.com/google/uuid"

	"github.com/shardlease/shardlease/internal/term"
	"github.com/shardlease/shardlease/refresher"
)

// Held is a deep copy of a lease that the worker held when the copy was made.
type Held struct {
	refresher.Lease
	Tenure Tenure
}

// A Tenure is one acquisition of a lease.
type Tenure struct{ holding *holding }

// Key returns the lease's key.
func (t Tenure) Key() string { return t.holding.key }

// ConcurrencyToken is new for each acquisition, and is never stored.
func (t Tenure) ConcurrencyToken() uuid.UUID { return t.holding.token }

// Fence is the counter at the moment of taking. It is greater than that of
// every earlier holder.
func (t Tenure) Fence() int64 { return t.holding.fence }

// Context returns a context that ends with the tenure. Its cause is [ErrLost]
// or [ErrHandedOver].
func (t Tenure) Context() context.Context { return t.holding.term.Context() }

// Err returns nil while the tenure lasts, and then the context's cause. Unlike
// the context it reads the clock, so it is right straight after a freeze.
func (t Tenure) Err() error { return t.holding.err() }

// A holding is one acquisition, from the take until its release is settled.
type holding struct {
	key, prefix string
	in          *incarnation

	// Set once, before the holding is held.
	term   *term.Term
	token  uuid.UUID
	fence  int64
	unhook func() bool

	// Guarded by Renewer.mu.
	handle  *refresher.Handle
	parting refresher.Parting
	taking  bool // whoever is taking it has not yet finished
	tended  bool // Run is renewing or releasing it
}

func (h *holding) err() error {
	// Reading the worker's term first ends the lease's with it.
	if h.in.term.Err() != nil {
		h.term.End(context.Cause(h.in.term.Context()))
	}
	return h.term.Err()
}

// leavesChildren needs Renewer.mu.
func (h *holding) leavesChildren() bool { return h.parting.Finishes() && len(h.parting.Children) > 0 }

func (h *holding) copy() Held {
	return Held{Lease: h.handle.Lease(), Tenure: Tenure{h}}
}

// CurrentlyHeldLeases returns the leases that are held and not expired, by key.
func (r *Renewer) CurrentlyHeldLeases() map[string]Held {
	r.mu.Lock()
	defer r.mu.Unlock()
	leases := make(map[string]Held, len(r.current.held))
	for key, h := range r.current.held {
		if h.err() == nil {
			leases[key] = h.copy()
		}
	}
	return leases
}

// CurrentlyHeldLease returns a lease if it is held and not expired.
func (r *Renewer) CurrentlyHeldLease(key string) (Held, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	h := r.current.held[key]
	if h == nil || h.err() != nil {
		return Held{}, false
	}
	return h.copy(), true
}

// HeldKeys returns the keys that the worker's status counts, sorted.
func (r *Renewer) HeldKeys() []string {
	r.mu.Lock()
	keys := slices.Collect(maps.Keys(r.current.held))
	r.mu.Unlock()
	slices.Sort(keys)
	return keys
}
