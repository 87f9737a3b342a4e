package consumer

import (
	"context"
	"time"

	"github.com/shardlease/shardlease/refresher"
)

// A Source is a sharded stream. It must be safe for concurrent use. Its positions
// are decimal numbers without leading zeros, which rise within a shard.
type Source interface {
	// Name returns the stream's name within a group, without making a call.
	Name() string
	// Describe returns an error that wraps [refresher.ErrInvalid] if there is no
	// such stream, or [refresher.ErrDenied] if it may not be read.
	Describe(ctx context.Context) (Stream, error)
	// Open prepares for reading, and returns an error that wraps
	// [refresher.ErrDenied] if that is not allowed. It follows a Describe.
	Open(ctx context.Context) error
	// Shards lists every shard that may still hold records, or fails.
	Shards(ctx context.Context) ([]ShardInfo, error)
	// NewReader returns a reader of the records after a checkpoint. That is a
	// record's position, [refresher.TrimHorizon] or [refresher.AtTimestamp].
	NewReader(shard string, from refresher.Checkpoint) Reader
}

// A Locator is for a [Source] whose starts have to be stored as positions, as when
// producers set the records' times. It never loses a shard, so one that a listing
// leaves out keeps its checkpoint.
type Locator interface {
	// Locate returns where every shard is to begin, in a form of its own. It is
	// called when a group first meets the stream, and the result is stored.
	Locate(ctx context.Context, from Start) (string, error)
	// StartOf returns one shard's part of that. The shard may have been added since.
	StartOf(shard, located string) (refresher.Checkpoint, error)
}

// A Mirror keeps a copy of the group's positions for other tools.
type Mirror interface {
	// Mirror is given the positions of some shards, every [Config.CheckpointEvery].
	Mirror(ctx context.Context, reached map[string]refresher.Checkpoint) error
}

// A Reader reads one shard, for one goroutine.
type Reader interface {
	// Read returns the next records, waiting as long as the source's limits call
	// for, and reserving room before it fetches any. After an error it can be
	// called again, and skips nothing.
	Read(ctx context.Context, room Room) (Page, error)
	Close()
}

// Room is one read's part of the worker's memory for records.
type Room interface {
	// PageSize is how many bytes a page should hold at most, to be fair to the other shards.
	PageSize() int64
	// Reserve waits until there is room for a page of this size. A further call
	// replaces the reservation. A reader whose page turns out much larger calls it again,
	// and if that has to wait, drops the page and reads it again once there is room.
	Reserve(ctx context.Context, bytes int64) error
	// Borrow reports whether the page may point into a buffer that other shards'
	// pages do too, and so keep all of it in memory. If not, it must copy its part.
	Borrow(buffer *Buffer) bool
}

// A Buffer stands for memory that the pages of several shards were read into at once.
type Buffer struct{ Bytes int64 }

// Stream describes a source.
type Stream struct {
	// ID differs between streams that had the same name at different times.
	// It is "" if the source cannot tell.
	ID string
	// Now is the time on the stream's own clock, rounded down.
	Now time.Time
	// Retention is how long records are kept, or 0 for ever.
	Retention time.Duration
	// ShardsSince, unless nil, lists the shards that were open at a time or have been since.
	// A group that starts there then does not read those that had ended before.
	ShardsSince func(ctx context.Context, t time.Time) ([]ShardInfo, error)
	// Locator, Mirror and KCL are nil unless the source has these abilities. They are given
	// here, and not as further methods, so that they survive when a source is wrapped.
	Locator Locator
	Mirror  Mirror
	KCL     KCLSource
}

// ShardInfo describes one ordered part of a stream.
type ShardInfo struct {
	ID string
	// Parents are the shards that were split or merged into this one.
	Parents []string
	// HashRange is a Kinesis shard's. It is stored only in a KCL table.
	HashRange refresher.HashRange
}

// A Page is the result of one read. It may be empty.
type Page struct {
	Records []Record
	// Passed, unless nil, is where to resume once the records are done with, as
	// when the reader has gone on over positions that hold nothing to deliver.
	Passed *refresher.Checkpoint
	// Lag is how far the page is behind the shard's newest record.
	Lag time.Duration
	// Next is how long the reader means to wait before it reads again.
	Next time.Duration
	// IdleUntil, in an empty page, is a time before which no further record arrived.
	IdleUntil time.Time
	// Lost, unless nil, says that records before the page may have left the stream unread.
	Lost error
	// End says that the shard is closed and has no more records.
	End bool
	// Children, in the page that ends a shard, are all the shards that follow it, each with all
	// of its parents. They are optional, and let a child start without a listing of the stream.
	Children []ShardInfo
}

// Size returns about how much memory the page takes.
func (p Page) Size() int64 { return amountOf(p.Records).memory() }
