package consumer

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/shardlease/shardlease/internal/pace"
)

const (
	// Smaller pages would cost more in calls than they save in memory.
	minPageSize = 512 << 10
	// Pages are this large, which is a sixth faster, if the budget has room for so many.
	goodPageSize, goodPages = 1 << 20, 64
)

const roomPatience = 30 * time.Second

var errNoRoom = errors.New("batches of other shards, whose calls have not returned, fill the worker's ReadAhead")

// A budget is the worker's memory for records. Readers are served in turn. A
// page can turn out larger than its reservation; the others then wait longer.
// It implements pressure.
type budget struct {
	limit int64

	mu   sync.Mutex
	used int64
	// reserved is the part of used that is for reads under way.
	reserved int64
	shards   int64
	waiters  []*waiter
	// borrowers counts the pages in each shared buffer. lent is those buffers' part of used.
	borrowers map[*Buffer]int
	lent      int64
}

type waiter struct {
	bytes   int64
	granted chan struct{}
}

func (b *budget) addShards(n int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.shards += n
}

func (b *budget) inUse() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used
}

func (b *budget) roomy() bool { return b.inUse() <= b.limit/2 }

func (b *budget) crowded() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.waiters) > 0 && b.used-b.reserved > b.limit-b.enoughToRead()
}

// share leaves half of the budget free if every shard keeps to it.
func (b *budget) share() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.limit / (2 * max(b.shards, 1))
}

// enoughToRead is how much must be free for a read of any size, once no other is under
// way. If a large one had to fit, one slow shard would stop all others.
func (b *budget) enoughToRead() int64 { return b.limit / 4 }

// pageSize leaves room for each shard to have a page in hand and one read ahead.
func (b *budget) pageSize() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return max(b.limit/(2*b.shards+2), min(b.limit/goodPages, goodPageSize), minPageSize)
}

func (b *budget) reserve(ctx context.Context, bytes int64, report func(error)) error {
	w := &waiter{bytes, make(chan struct{})}
	b.mu.Lock()
	b.waiters = append(b.waiters, w)
	b.serve()
	b.mu.Unlock()
	if pace.Until(ctx, w.granted, roomPatience) && !pace.Closed(w.granted) {
		report(errNoRoom)
		defer report(nil)
	}
	select {
	case <-w.granted:
		return nil
	case <-ctx.Done():
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if i := slices.Index(b.waiters, w); i >= 0 {
		b.waiters = slices.Delete(b.waiters, i, i+1)
	} else {
		b.used -= bytes
		b.reserved -= bytes
	}
	b.serve()
	return context.Cause(ctx)
}

// add changes how much is used, and how much of that is reserved.
func (b *budget) add(used, reserved int64) {
	if used == 0 && reserved == 0 {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used += used
	b.reserved += reserved
	b.serve()
}

func (b *budget) serve() {
	for len(b.waiters) > 0 {
		w := b.waiters[0]
		fits := b.used+w.bytes <= b.limit
		goesAlone := b.reserved == 0 && b.used+b.enoughToRead() <= b.limit
		if !fits && !goesAlone {
			return
		}
		b.used += w.bytes
		b.reserved += w.bytes
		close(w.granted)
		b.waiters = b.waiters[1:]
	}
}
