package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/refresher"
)

// A cursor is a reader's place in a partition, and keeps it valid as the log changes.
type cursor struct {
	source *Source
	shard  string
	from   refresher.Checkpoint

	begun     bool
	partition int32
	offset    int64 // the next to read
	epoch     int32 // of the offset before it
	validated int32 // the leader epoch under which the log was last known to hold that
	// epochMissing says that the leader's log lacks that offset's epoch, and that the reason is not known yet.
	epochMissing bool

	// These wait for a fetch that succeeds. Only a fetch names the topic by its
	// id, so until then they may be about another topic of this name.
	moved bool // other than by reading a record
	lost  error
}

func (c *cursor) begin(ctx context.Context) (err error) {
	if c.begun {
		return nil
	}
	if c.partition, err = c.source.partition(c.shard); err != nil {
		return err
	}
	switch c.epoch, c.validated, c.moved = noEpoch, noEpoch, c.from.AtStart(); c.from.Position {
	case refresher.TrimHorizon:
		c.offset, err = c.oldest(ctx)
	case refresher.AtTimestamp:
		c.offset, err = c.offsetOf(ctx, consumer.At(c.from.Time))
	default:
		c.epoch = c.from.Epoch
		c.offset, err = offsetAfter(c.from)
	}
	c.begun = err == nil
	return err
}

// offsetOf asks about this partition alone, so that it does not depend on the others' brokers.
func (c *cursor) offsetOf(ctx context.Context, from consumer.Start) (int64, error) {
	offsets, err := c.source.offsets(ctx, from, c.partition)
	if err != nil {
		return 0, err
	}
	return offsets[0], nil
}

func (c *cursor) oldest(ctx context.Context) (int64, error) {
	return c.offsetOf(ctx, consumer.Oldest())
}

// recover follows the leader's word that it does not have the offset, in a fetch that was sent at asked.
func (c *cursor) recover(ctx context.Context, asked time.Time) error {
	if c.epochMissing { // the fetch was for the offset before, which can have been deleted
		c.epochMissing = false
		return errAgain
	}
	// Before Kafka 3.1 a fetch goes by name, so the answer can be from a later topic.
	if _, err := c.source.leaderOf(ctx, c.partition, asked); err != nil {
		return err
	}
	oldest, err := c.oldest(ctx)
	if err != nil {
		return err
	}
	if c.offset < oldest {
		c.jump(oldest, fmt.Errorf("offsets %d to %d were deleted before they were read", c.offset, oldest-1))
		return errAgain
	}
	end, err := c.source.listOffsets(ctx, endOffset, false, []int32{c.partition})
	if err != nil {
		return err
	}
	if c.offset <= end[0] {
		return kerr.OffsetOutOfRange // no longer
	}
	c.startAgain(oldest, fmt.Sprintf("it ends before offset %d and had been read to %d", end[0], c.offset-1))
	return errAgain
}

// startAgain is for a log that parts from what was read at an unknown offset. Only repeating all of it skips nothing.
func (c *cursor) startAgain(oldest int64, sign string) {
	c.jump(oldest, fmt.Errorf("the log was truncated: %s, so reading starts again from its oldest offset, %d", sign, oldest))
}

func (c *cursor) jump(offset int64, why error) {
	c.offset, c.epoch, c.moved, c.lost = offset, noEpoch, true, errors.Join(c.lost, why)
	c.epochMissing = false
}
