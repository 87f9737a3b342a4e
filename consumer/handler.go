package consumer

import (
	"context"
	"time"
)

// A Handler handles a batch. It is called for many shards at once, and for each
// shard with up to [Config.Concurrency] batches at a time.
//
// Returning nil means that every record is done with. After an error or a panic
// it is called again, after a delay, with the records that it has not acknowledged,
// or with fewer of them, for as long as it takes. ctx ends if the shard is lost; a
// planned move waits for the handler.
type Handler func(ctx context.Context, batch Batch) error

// A ShardHandler handles one shard for as long as this worker holds it. Its methods
// are never called at the same time, but for Handle with a [Config.Concurrency] above 1.
type ShardHandler interface {
	// Handle is a [Handler].
	Handle(ctx context.Context, batch Batch) error
	// Close follows the last batch. With [Config.ManualAck], which any handler
	// that buffers records needs, it is the place to flush and acknowledge. If it
	// fails it is called again, for as long as the shard is held, unless the shard
	// was asked for and the error is [Permanent].
	Close(ctx context.Context, reason Reason) error
}

// A Reason says why a shard gets no more batches.
type Reason string

// The reasons.
const (
	// Asked means that the shard is being handed over. That waits for outstanding acknowledgements.
	Asked Reason = "asked for"
	// Ended means that the shard has been read to its end. Its children wait for outstanding acknowledgements.
	Ended Reason = "ended"
	// Lost means that another worker may have the shard. The context has ended, and nothing more can be stored.
	Lost Reason = "lost"
)

// A Batch is one or more records of a shard, in order. With a [Config.Concurrency]
// of 1, any record between them is done with already.
type Batch struct {
	Shard   *Shard
	Records []Record
	// Lag is how far the batch was behind the shard's newest record when it was read.
	Lag time.Duration
}

type stateless Handler

func (h stateless) Handle(ctx context.Context, batch Batch) error { return h(ctx, batch) }
func (stateless) Close(context.Context, Reason) error             { return nil }
