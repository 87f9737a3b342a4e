package fakedynamo

import (
	"sync"
	"sync/atomic"
	"time"
)

// A row is the recent history of one item.
type row struct {
	// writing is held during a write to the emulator, so that the versions are in its order.
	writing       sync.Mutex
	inTransaction atomic.Bool

	mu       sync.Mutex
	versions []version // oldest first; only the first can be older than staleBy
}

// A version has no item if it is a deletion.
type version struct {
	item object
	size int
	at   time.Time
}

func (r *row) record(item object) {
	next := version{item, sizeOf(item), time.Now()}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.versions = append(r.versions, next)
	for len(r.versions) > 1 && time.Since(r.versions[1].at) >= staleBy {
		r.versions = r.versions[1:]
	}
}

func (r *row) size() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.versions) == 0 {
		return 0
	}
	return r.versions[len(r.versions)-1].size
}

// stale returns the item as a replica that is behind has it, or nil if that has none.
func (r *row) stale(current object) object {
	r.mu.Lock()
	defer r.mu.Unlock()
	item := current
	for i := len(r.versions) - 1; i >= 0 && time.Since(r.versions[i].at) < staleBy; i-- {
		item = nil
		if i > 0 {
			item = r.versions[i-1].item
		}
	}
	return item
}
