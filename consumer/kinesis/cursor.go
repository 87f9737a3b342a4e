package kinesis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/internal/allowance"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/refresher"
)

const (
	// Arrival times are approximate, and can go backwards.
	arrivalSlack = 5 * time.Minute
	// Crossing an empty stretch takes many calls, so a longer one is jumped.
	longIdle = time.Hour
	// Throttling is normal on a shared shard, and is reported only if it lasts.
	throttlePatience = 30 * time.Second
)

// A cursor is a reader's place in a shard, whichever way it reads.
type cursor struct {
	source *Source
	shard  string
	// at follows the records read.
	at refresher.Checkpoint
	// resumed is where the current iterator or subscription is to go on from.
	resumed refresher.Checkpoint

	// atEdge is set while it reads the oldest records there are, having chosen to
	// start there or said that it had to. Losing those as it goes is no news.
	atEdge    bool
	throttled time.Time
	backoff   pace.Backoff
	// dropped is the room that the latest reply needed, if it had to be dropped for lack of that.
	dropped int64
}

// noteDropped reports whether err says that a reply found no room.
func (c *cursor) noteDropped(err error) bool {
	tooLarge, ok := errors.AsType[*allowance.TooLargeError](err)
	if ok {
		c.dropped = tooLarge.Bytes
	}
	return ok
}

func (c *cursor) agedOut(t time.Time) bool {
	retention, now := c.source.retention(), c.source.now()
	return retention > 0 && !t.IsZero() && !now.IsZero() && now.Sub(t) > retention
}

// checkRetention keeps the retention current, above all before it is blamed for
// a loss: raising it is what people do about a backlog.
func (c *cursor) checkRetention(ctx context.Context) {
	age := 10*time.Minute + rand.N(10*time.Minute)
	if known := c.at.Known(); !c.atEdge && !known.IsZero() && c.agedOut(known.Add(-arrivalSlack)) {
		age = time.Minute
	}
	c.source.refresh(ctx, age)
}

// start returns where to ask Kinesis to begin. That may be early, since page drops what was read.
func (c *cursor) start() types.StartingPosition {
	c.resumed = c.at
	idle := c.at.IdleUntil
	switch {
	case c.agedOut(c.at.Known()):
		// From a trimmed sequence number, replies can stay empty for a long time.
		return types.StartingPosition{Type: types.ShardIteratorTypeTrimHorizon}
	case !idle.IsZero() && idle.Sub(cmp.Or(c.at.Time, c.at.Created)) > longIdle:
		return types.StartingPosition{Type: types.ShardIteratorTypeAtTimestamp, Timestamp: aws.Time(idle.Add(-arrivalSlack))}
	case c.at.Position == refresher.TrimHorizon:
		return types.StartingPosition{Type: types.ShardIteratorTypeTrimHorizon}
	case c.at.AtStart():
		return types.StartingPosition{Type: types.ShardIteratorTypeAtTimestamp, Timestamp: aws.Time(c.at.Time)}
	}
	// At, not after: the rest of an aggregate has the same number.
	return types.StartingPosition{Type: types.ShardIteratorTypeAtSequenceNumber, SequenceNumber: aws.String(c.at.Position)}
}

// measure returns how many records there will be once they are unpacked, and the memory that they will take.
func (c *cursor) measure(records []consumer.Record) (count int, memory int64) {
	count = len(records)
	if !c.source.cfg.KeepAggregates {
		for i := range records {
			count += max(recordsIn(records[i].Data)-1, 0)
		}
	}
	return count, consumer.Page{Records: records}.Size() + int64(count-len(records))*emptyRecord
}

var emptyRecord = consumer.Page{Records: make([]consumer.Record, 1)}.Size()

// page unpacks records into about count, drops those read before, and moves the cursor past them.
// asOf is the service's time no later than the reading of the records.
func (c *cursor) page(records []consumer.Record, count int, lag time.Duration, asOf time.Time) consumer.Page {
	c.dropped = 0
	page := consumer.Page{Lag: lag}
	// Kinesis skips what has been trimmed, and says nothing.
	known := c.at.Known()
	if !known.IsZero() && !known.Equal(c.at.Created) && !c.agedOut(known.Add(-arrivalSlack)) {
		c.atEdge = false
	}
	if c.agedOut(known) && !c.atEdge {
		c.atEdge = true
		page.Lost = fmt.Errorf("the shard had been read up to %s, and the stream keeps records for only %v, so any that arrived from then until %s are gone",
			known.UTC().Format(time.RFC3339), c.source.retention(), asOf.Add(-c.source.retention()).UTC().Format(time.RFC3339))
	}
	if len(records) == 0 {
		if until := asOf.Add(-lag); !asOf.IsZero() && until.After(c.at.IdleUntil) {
			c.at.IdleUntil = until
		}
		page.IdleUntil = c.at.IdleUntil
		return page
	}
	if c.source.cfg.KeepAggregates {
		numberWhole(records)
	} else {
		records = unpackAll(records, count)
	}
	for !c.resumed.AtStart() && len(records) > 0 && records[0].Checkpoint().Compare(c.resumed) <= 0 {
		records = records[1:]
	}
	if len(records) > 0 {
		c.at = records[len(records)-1].Checkpoint()
	}
	page.Records = records
	return page
}

// confirmEnd checks an end that came without children, which Kinesis does not
// do. Marking an open shard finished would lose the rest of it.
func (c *cursor) confirmEnd(ctx context.Context) error {
	shards, err := c.source.listShards(ctx, nil)
	if err == nil && !slices.ContainsFunc(shards, func(shard types.Shard) bool {
		return aws.ToString(shard.ShardId) == c.shard && shard.SequenceNumberRange != nil && shard.SequenceNumberRange.EndingSequenceNumber != nil
	}) {
		err = fmt.Errorf("shard %s of stream %q seemed to end, but is not listed as closed", c.shard, c.source.cfg.Stream)
	}
	return err
}

// ride turns a failure that is expected to pass into a delay, until it has lasted too long.
func (c *cursor) ride(err error) (time.Duration, error) {
	if !errors.Is(err, refresher.ErrThrottled) && code(err) != "ResourceInUseException" && code(err) != "InternalFailureException" {
		return 0, err
	}
	if c.throttled.IsZero() {
		c.throttled, c.backoff = time.Now(), pace.Backoff{Min: time.Second, Max: 5 * time.Second}
	}
	if time.Since(c.throttled) < throttlePatience {
		err = nil
	}
	return c.backoff.Next(), err
}
