package consumer

import (
	"cmp"
	"context"

	"github.com/shardlease/shardlease/refresher"
)

// A Shard is one worker's hold on a shard. Its methods may be called from any
// goroutine, with records that were delivered under this same hold.
//
// To call a handler from a test, get a Shard from a [TestHold]. One made as a
// literal works too: it accepts every call, and keeps nothing.
type Shard struct {
	Stream, ID string

	hold hold
}

// A hold is what stands behind a Shard: a run, or a TestHold.
type hold interface {
	fence() int64
	pending() *refresher.Pending
	asked() <-chan struct{}
	report(what string, err error)
	ack(records []Record) error
	checkpoint(ctx context.Context, record Record) error
	prepare(ctx context.Context, record Record, state []byte) error
	commit(ctx context.Context, record Record, tx refresher.Transaction) error
}

func (s *Shard) holder() hold {
	if s.hold == nil {
		return &TestHold{}
	}
	return s.hold
}

// Fence returns a number that is greater than it was for any earlier holder of the shard.
func (s *Shard) Fence() int64 { return s.holder().fence() }

// Asked returns a channel that is closed when the shard is to be handed over. That
// waits for the calls under way, whose contexts stay live. A long call can end early:
// it acknowledges what it has done, and returns an error to leave the rest to the next holder.
func (s *Shard) Asked() <-chan struct{} { return s.holder().asked() }

// Report shows a problem of the handler's own in [Consumer.Health] and in status, and
// logs it. what should be a few fixed words. A nil err clears it, as does the end of the hold.
func (s *Shard) Report(what string, err error) {
	s.holder().report(cmp.Or(what, "handler reports a problem"), err)
}

// Ack marks records as done with, in any order. The checkpoint follows, but
// never passes a record that is outstanding. If any record is from another hold, none is marked.
//
// The records of a call that fails are delivered again, unless they were acknowledged
// before it returned. Acknowledge those new copies: doing so with the old may have no effect.
func (s *Shard) Ack(records ...Record) error { return s.holder().ack(records) }

// Checkpoint marks a record and all before it as done with, and stores that now.
// It is also the second phase of a two-phase checkpoint. It needs a [Config.Concurrency] of 1.
func (s *Shard) Checkpoint(ctx context.Context, record Record) error {
	return s.holder().checkpoint(ctx, record)
}

// Prepare stores a record's position and some state as pending, beside the
// checkpoint. They are cleared once the checkpoint reaches that record. If the
// shard moves before then, its next holder reads from the checkpoint, and finds
// them in [Shard.Pending]. It needs a [Config.Concurrency] of 1.
func (s *Shard) Prepare(ctx context.Context, record Record, state []byte) error {
	return s.holder().prepare(ctx, record, state)
}

// Pending returns the checkpoint that has been prepared and not reached, or nil.
func (s *Shard) Pending() *refresher.Pending { return s.holder().pending() }

// Commit marks a record and all before it as done with, in one transaction with
// the handler's own writes; see Transaction in package dynamo. Either both
// happen or neither, so the writes happen exactly once. It needs a [Config.Concurrency] of 1.
//
// After an error, return it from the handler. The handler is then called again
// with just the records that no transaction has covered, if the shard is still held.
// A failure of the store, such as a throttle, a conflict or a time-out, does not
// count towards [Config.Attempts].
func (s *Shard) Commit(ctx context.Context, record Record, tx refresher.Transaction) error {
	return s.holder().commit(ctx, record, tx)
}
