package renewer

import (
	"crypto/sha256"
	"encoding/base32"
	"fmt"
	"slices"

	"github.com/shardlease/shardlease/refresher"
)

// A Scope is the set of key prefixes that a worker works on. It never changes.
type Scope struct {
	// Prefixes is sorted.
	Prefixes []string
	// Pool is the same for workers with the same prefixes, who have one leader.
	Pool string
}

func newScope(prefixes []string) (*Scope, error) {
	s := &Scope{Prefixes: slices.Compact(slices.Sorted(slices.Values(prefixes)))}
	if slices.Equal(s.Prefixes, []string{""}) {
		return s, nil
	}
	for _, prefix := range s.Prefixes {
		if err := refresher.CheckName("key prefix", prefix, refresher.MaxKey); err != nil {
			return nil, err
		}
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", s.Prefixes))
	s.Pool = base32.StdEncoding.EncodeToString(sum[:5])
	return s, nil
}

// Covers reports whether a lease is for workers of this scope.
func (s *Scope) Covers(lease refresher.Lease) bool { return s.has(lease.Prefix()) }

func (s *Scope) has(prefix string) bool {
	_, found := slices.BinarySearch(s.Prefixes, prefix)
	return found
}

// HeldOutOfScope returns the keys of the held leases whose prefix the worker no longer works on.
func (r *Renewer) HeldOutOfScope() (keys []string) {
	scope := r.Scope()
	r.mu.Lock()
	defer r.mu.Unlock()
	for key, h := range r.current.held {
		if !scope.has(h.prefix) {
			keys = append(keys, key)
		}
	}
	return keys
}

// Scope returns what the worker works on now.
func (r *Renewer) Scope() *Scope { return r.scope.Load() }

// SetKeyPrefixes changes the scope. Leases outside it stay held until they are released.
func (r *Renewer) SetKeyPrefixes(prefixes ...string) error {
	scope, err := newScope(prefixes)
	if err == nil {
		r.Publish(func(w *refresher.Worker) {
			r.scope.Store(scope)
			w.Pool, w.Prefixes, w.Leads = scope.Pool, nil, false
			w.Mark++
		})
	}
	return err
}
