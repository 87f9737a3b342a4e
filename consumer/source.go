package consumer

import (
	"context"
	"time"

	"github.com/shardlease/shardlease/refresher"
)

// A Source is a sharded stream. It must be safe for concurrent use.
type Source interface {
	// Name returns the stream's name, without making a call.
	Name() string
	// Describe returns an error that wraps [refresher.ErrInvalid] if there is no
	// such stream, or [refresher.ErrDenied] if it may not be read.
	Describe(ctx context.Context) (Stream, error)
	// CheckAccess returns an error that wraps [refresher.ErrDenied] if the
	// shards may not be listed or read. A worker calls it as it starts.
	CheckAccess(ctx context.Context) error
	// Shards lists every shard that may still hold records, or fails.
	Shards(ctx context.Context) ([]Shard, error)
	// NewReader returns a reader of the records after a checkpoint. That is a
	// record's position, [refresher.TrimHorizon] or [refresher.AtTimestamp].
	NewReader(shard string, from refresher.Checkpoint) Reader
}

// A Reader reads one shard, for one goroutine.
type Reader interface {
	// Read returns the next records, waiting as long as the source's limits
	// call for. After an error it can be called again, and skips nothing.
	Read(ctx context.Context) (Page, error)
}

// Stream describes a source.
type Stream struct {
	// ID differs between streams that had the same name at different times.
	ID string
	// Now is the time on the stream's own clock, rounded down.
	Now time.Time
}

// A Shard is one ordered part of a stream.
type Shard struct {
	ID string
	// Parents are the shards that were split or merged into this one.
	Parents []string
}

// A Page is the result of one read. It may be empty.
type Page struct {
	Records []Record
	// End says that the shard is closed and has no more records.
	End bool
}

// A Record is one item of a stream.
type Record struct {
	// Position is the record's sequence number.
	Position string
	// Key is the partition key.
	Key string
	// Time is when the stream received the record.
	Time time.Time
	Data []byte
}
