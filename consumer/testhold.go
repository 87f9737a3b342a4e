package consumer

import (
	"context"
	"slices"
	"sync"

	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/refresher"
)

// A TestHold makes a [Shard] with which a test can call a handler directly, and
// notes what the handler does with it. The zero value is ready to use.
//
// It takes any record, and sends no transaction. To test retries, handoffs or what a
// transaction writes, run a [Consumer] on packages consumer/memory and refresher/memory.
type TestHold struct {
	// Fence is what [Shard.Fence] returns.
	Fence int64
	// Pending is what [Shard.Pending] returns, until the handler prepares or reaches a checkpoint.
	Pending *refresher.Pending
	// Err, unless nil, is what Checkpoint, Prepare and Commit fail with.
	Err error

	mu           sync.Mutex
	askedFor     chan struct{}
	acked        []Record
	checkpointed refresher.Checkpoint
	problems     map[string]error
}

// Shard returns a shard that is held by h.
func (h *TestHold) Shard(stream, id string) *Shard { return &Shard{Stream: stream, ID: id, hold: h} }

// Ask closes [Shard.Asked], as a handoff does.
func (h *TestHold) Ask() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if asked := h.askedChannel(); !pace.Closed(asked) {
		close(asked)
	}
}

// Acked returns the records that were given to [Shard.Ack], in that order.
func (h *TestHold) Acked() []Record {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.acked)
}

// Checkpointed returns what the latest [Shard.Checkpoint] or [Shard.Commit] stored.
func (h *TestHold) Checkpointed() refresher.Checkpoint {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.checkpointed
}

// Problem returns what was last given to [Shard.Report] with these words.
func (h *TestHold) Problem(what string) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.problems[what]
}

// askedChannel needs h.mu.
func (h *TestHold) askedChannel() chan struct{} {
	if h.askedFor == nil {
		h.askedFor = make(chan struct{})
	}
	return h.askedFor
}

func (h *TestHold) fence() int64 { return h.Fence }

func (h *TestHold) pending() *refresher.Pending {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.Pending
}

func (h *TestHold) asked() <-chan struct{} {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.askedChannel()
}

func (h *TestHold) report(what string, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.problems == nil {
		h.problems = map[string]error{}
	}
	h.problems[what] = err
}

func (h *TestHold) ack(records []Record) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.acked = append(h.acked, records...)
	return nil
}

func (h *TestHold) checkpoint(_ context.Context, record Record) error {
	return h.update(func(p *refresher.Progress) { advance(p, record.Checkpoint()) })
}

func (h *TestHold) prepare(_ context.Context, record Record, state []byte) error {
	return h.update(func(p *refresher.Progress) { p.Pending = pendingAt(record, state) })
}

func (h *TestHold) commit(ctx context.Context, record Record, _ refresher.Transaction) error {
	return h.checkpoint(ctx, record)
}

func (h *TestHold) update(change func(*refresher.Progress)) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.Err != nil {
		return h.Err
	}
	p := refresher.Progress{Checkpoint: h.checkpointed, Pending: h.Pending}
	change(&p)
	h.checkpointed, h.Pending = p.Checkpoint, p.Pending
	return nil
}
