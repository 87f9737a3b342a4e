package demo

import (
	"sync"
	"time"

	"github.com/shardlease/shardlease/consumer"
)

// A tally counts what the handlers really saw.
type tally struct {
	mu         sync.Mutex
	seen       map[[2]string]bool // shard and position
	last       map[string]time.Time
	afterCrash bool
	counts     counts
}

type counts struct {
	written, handled int
	planned, crash   phase
}

type phase struct {
	repeated int
	pause    time.Duration // the longest gap between two batches of a shard
}

func (c counts) lost() int { return c.written - c.handled }

func newTally() *tally { return &tally{seen: map[[2]string]bool{}, last: map[string]time.Time{}} }

func (t *tally) wrote(n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts.written += n
}

func (t *tally) crashed() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.afterCrash = true
}

func (t *tally) handle(batch consumer.Batch) {
	t.mu.Lock()
	defer t.mu.Unlock()
	phase := &t.counts.planned
	if t.afterCrash {
		phase = &t.counts.crash
	}
	if last, ok := t.last[batch.Shard.ID]; ok {
		phase.pause = max(phase.pause, time.Since(last))
	}
	t.last[batch.Shard.ID] = time.Now()
	for _, record := range batch.Records {
		if id := [2]string{batch.Shard.ID, record.Position}; t.seen[id] {
			phase.repeated++
		} else {
			t.seen[id] = true
			t.counts.handled++
		}
	}
}

func (t *tally) result() counts {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.counts
}
