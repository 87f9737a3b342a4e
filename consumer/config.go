package consumer

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/internal/guard"
	"github.com/shardlease/shardlease/internal/logs"
	"github.com/shardlease/shardlease/refresher"
	"github.com/shardlease/shardlease/renewer"
)

// Defaults.
const (
	DefaultCheckpointEvery = 10 * time.Second
	DefaultStallLimit      = 5 * time.Minute
	DefaultReadAhead       = 64 << 20
	DefaultAttempts        = 5
)

// Limits.
const (
	MaxConcurrency = 10_000
	MaxBatchWait   = 24 * time.Hour

	minInterval  = 10 * time.Millisecond
	minReadAhead = 1 << 20
)

// Config describes a consumer. It needs a Store, a Source or Sources, and one of
// Handler, RecordHandler and OpenShard.
type Config struct {
	Store refresher.Store
	// Source and Sources are the streams to start with. See also [Consumer.Add].
	Source  Source
	Sources []Source

	// Handler handles the batches of every shard.
	Handler Handler
	// RecordHandler is a [Handler] that is given one record at a time. So a failure
	// repeats no other record.
	RecordHandler func(ctx context.Context, shard *Shard, record Record) error
	// OpenShard is for handlers with state. It is called when this worker gains a
	// shard, and again after a delay if it fails. If it succeeds, ctx lasts for as
	// long as the worker holds the shard.
	OpenShard func(ctx context.Context, shard *Shard) (ShardHandler, error)

	// Concurrency is how many calls of the handler a shard may have at once. At the
	// default of 1 its records are handled in strict order. Above that the records of
	// each key are, and a key that fails holds up only itself. [Shard.Checkpoint],
	// [Shard.Prepare] and [Shard.Commit] are then refused.
	Concurrency int
	// BatchSize and BatchBytes, unless 0, are the most records in a batch, and the most
	// bytes of their keys, headers and data. A larger record comes alone. Within these,
	// batches are sized so that their records add about a second to a call.
	BatchSize  int
	BatchBytes int64
	// BatchWait is how long a record may wait for its batch to fill. A handoff, the
	// shard's end and a full ReadAhead cut that short. With it batches are as large as
	// the limits allow, unless calls take a third of HandoffTimeout or StallLimit.
	BatchWait time.Duration

	// From is where a group starts on a stream that it has never read. The
	// default is the oldest record. It is stored once, and then has no effect.
	From Start
	// CheckpointEvery is how often a shard's position is stored, if it moved. It
	// is always stored when the shard is handed over. The default is 10 s.
	CheckpointEvery time.Duration
	// ManualAck means that a record is done with only once it has been given to
	// [Shard.Ack], or passed by [Shard.Checkpoint] or [Shard.Commit].
	ManualAck bool

	// DeadLetter, unless nil, allows giving up. A batch that has failed Attempts times
	// is narrowed down to one record. If that fails as often by itself, it is passed to
	// DeadLetter, and is done with once that returns nil. After an error the handler gets it again.
	//
	// An outage makes good records fail too. So unless the handler is succeeding on other
	// records, a worker gives up on only one in 40 s. See also [Permanent] and [RetryAfter].
	DeadLetter func(ctx context.Context, shard *Shard, record Record, cause error) error
	// Attempts defaults to 5.
	Attempts int
	// StallLimit is how long a call of the handler may take. Its context is then
	// cancelled with [ErrStalled], and if it still does not return the shard is
	// given up. A record is reported if it is left unacknowledged for as long while later
	// ones are acknowledged, and otherwise after twelve times as long. The default is 5 min.
	StallLimit time.Duration
	// DataLost, unless nil, is told when records have left the stream, or may
	// have, before they were read. That is always logged and counted.
	DataLost func(stream, shard string, cause error)

	// ReadAhead bounds the bytes of records that the worker holds, over all its
	// shards, from reading them until the handler returns. The default is 64 MiB.
	ReadAhead int64

	Options
}

// Options describe the worker: its group, id, logger and more. The zero value is right for most.
type Options = coordinator.Options

func (c Config) withDefaults() (Config, error) {
	if err := cmp.Or(c.checkParts(), c.checkRanges(), c.checkBatches()); err != nil {
		return c, err
	}
	c.CheckpointEvery = cmp.Or(c.CheckpointEvery, DefaultCheckpointEvery)
	c.StallLimit = cmp.Or(c.StallLimit, DefaultStallLimit)
	c.ReadAhead = cmp.Or(c.ReadAhead, DefaultReadAhead)
	c.Attempts = cmp.Or(c.Attempts, DefaultAttempts)
	c.Concurrency = cmp.Or(c.Concurrency, 1)
	if c.Source != nil {
		c.Sources = append([]Source{c.Source}, c.Sources...)
	}
	// From here on there is only OpenShard.
	if handle := c.RecordHandler; handle != nil {
		c.BatchSize = 1
		c.Handler = func(ctx context.Context, batch Batch) error { return handle(ctx, batch.Shard, batch.Records[0]) }
	}
	if handler := c.Handler; handler != nil {
		c.OpenShard = func(context.Context, *Shard) (ShardHandler, error) { return stateless(handler), nil }
	}
	c.Group = cmp.Or(c.Group, renewer.DefaultGroup)
	c.Logger = logs.OrDefault(c.Logger)
	c.Metrics = guard.Recorder(c.Metrics)
	return c, nil
}

func (c Config) checkParts() error {
	handlers := 0
	for _, given := range []bool{c.Handler != nil, c.RecordHandler != nil, c.OpenShard != nil} {
		if given {
			handlers++
		}
	}
	switch {
	case c.Source == nil && c.Sources == nil:
		return fmt.Errorf("%w source: none given", refresher.ErrInvalid)
	case handlers != 1:
		return fmt.Errorf("%w handler: give either Handler, RecordHandler or OpenShard", refresher.ErrInvalid)
	case c.Attempts > 0 && c.DeadLetter == nil:
		return fmt.Errorf("%w Attempts %d: it needs DeadLetter", refresher.ErrInvalid, c.Attempts)
	}
	return nil
}

func (c Config) checkRanges() error {
	switch {
	case c.CheckpointEvery != 0 && c.CheckpointEvery < minInterval:
		return fmt.Errorf("%w CheckpointEvery: the checkpoint interval %v is under the least, %v", refresher.ErrInvalid, c.CheckpointEvery, minInterval)
	case c.StallLimit != 0 && c.StallLimit < minInterval:
		return fmt.Errorf("%w StallLimit: the stall limit %v is under the least, %v", refresher.ErrInvalid, c.StallLimit, minInterval)
	case c.ReadAhead != 0 && c.ReadAhead < minReadAhead:
		return fmt.Errorf("%w ReadAhead: a read-ahead of %d bytes is under the least, 1 MiB", refresher.ErrInvalid, c.ReadAhead)
	case c.Attempts < 0:
		return fmt.Errorf("%w Attempts %d: it is negative", refresher.ErrInvalid, c.Attempts)
	case c.Concurrency < 0 || c.Concurrency > MaxConcurrency:
		return fmt.Errorf("%w Concurrency %d: it must be from 1 to %d", refresher.ErrInvalid, c.Concurrency, MaxConcurrency)
	}
	return nil
}

func (c Config) checkBatches() error {
	readAhead := cmp.Or(c.ReadAhead, DefaultReadAhead)
	switch {
	case c.BatchSize < 0:
		return fmt.Errorf("%w BatchSize %d: it is negative", refresher.ErrInvalid, c.BatchSize)
	case c.BatchBytes < 0 || c.BatchBytes > readAhead:
		return fmt.Errorf("%w BatchBytes %d: it must be from 1 to ReadAhead, which is %d", refresher.ErrInvalid, c.BatchBytes, readAhead)
	case c.BatchWait < 0 || c.BatchWait > MaxBatchWait:
		return fmt.Errorf("%w BatchWait %v: it must be from 0 to %v", refresher.ErrInvalid, c.BatchWait, MaxBatchWait)
	case c.RecordHandler != nil && (c.BatchSize != 0 || c.BatchBytes != 0 || c.BatchWait != 0):
		return fmt.Errorf("%w RecordHandler: it takes no batches, so leave out BatchSize, BatchBytes and BatchWait, or use Handler", refresher.ErrInvalid)
	}
	return nil
}
