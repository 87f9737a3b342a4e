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
	"github.com/shardlease/shardlease/refresher"
)

const (
	// Arrival times are approximate, and can go backwards.
	arrivalSlack = 5 * time.Minute
	// Crossing an empty stretch takes many calls, so a longer one is jumped.
	longIdle = time.Hour
	// No stream keeps records for less than this.
	leastRetention = 24 * time.Hour
	// A reader that is that far behind, and for this long has found nothing and come no closer, is stranded.
	strandedAfter = 30 * time.Second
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
	atEdge bool
	// fromOldest is set if it has delivered nothing since it started at the oldest record, or at a
	// time, which Kinesis moves up to that record if need be. It then cannot be stranded.
	fromOldest bool
	// stranded asks for a new iterator or subscription, at the oldest record.
	stranded bool
	// stalled is since when replies have been empty and no less than stalledLag behind, or zero.
	stalled    time.Time
	stalledLag time.Duration

	outage outage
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

// nearEdge reports whether records of this time have aged out, or are about to.
func (c *cursor) nearEdge(t time.Time) bool { return !t.IsZero() && c.agedOut(t.Add(-arrivalSlack)) }

// checkRetention keeps the retention current, above all before it is blamed for
// a loss: raising it is what people do about a backlog.
func (c *cursor) checkRetention(ctx context.Context) {
	age := 10*time.Minute + rand.N(10*time.Minute)
	if !c.atEdge && c.nearEdge(c.at.Known()) {
		age = time.Minute
	}
	c.source.refresh(ctx, age)
}

// start returns where to ask Kinesis to begin. That may be early, since page drops what was read.
func (c *cursor) start() types.StartingPosition {
	start := c.startingPosition()
	c.resumed, c.fromOldest = c.at, start.SequenceNumber == nil
	c.stranded, c.stalled = false, time.Time{}
	return start
}

func (c *cursor) startingPosition() types.StartingPosition {
	idle := c.at.IdleUntil
	switch {
	case c.stranded, c.agedOut(c.at.Known()):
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
	page := consumer.Page{Lag: lag, Lost: c.checkLoss(records, asOf)}
	if len(records) == 0 {
		c.noteEmpty(lag, asOf)
		page.IdleUntil = c.at.IdleUntil
		return page
	}
	c.stalled = time.Time{}
	if c.source.cfg.KeepAggregates {
		numberWhole(records)
	} else {
		records = unpackAll(records, count)
	}
	for !c.resumed.AtStart() && len(records) > 0 && records[0].Checkpoint().Compare(c.resumed) <= 0 {
		records = records[1:]
	}
	if len(records) > 0 {
		c.at, c.fromOldest = records[len(records)-1].Checkpoint(), false
	}
	page.Records = records
	return page
}

// checkLoss says once that records may have aged out unread. Kinesis skips them, and says nothing.
func (c *cursor) checkLoss(records []consumer.Record, asOf time.Time) error {
	known, retention := c.at.Known(), c.source.retention()
	if !known.IsZero() && !known.Equal(c.at.Created) && !c.nearEdge(known) {
		c.atEdge = false
	}
	if c.atEdge {
		return nil
	}
	if c.agedOut(known) {
		c.atEdge = true
		return fmt.Errorf("the shard had been read up to %s, and the stream keeps records for only %v, "+
			"so any that arrived from then until %s are gone",
			known.UTC().Format(time.RFC3339), retention, asOf.Add(-retention).UTC().Format(time.RFC3339))
	}
	// KCL's checkpoints have no time, and on an idle shard may be of any age. That
	// one's record is gone matters only if the shard was busy when its oldest record arrived.
	if !known.IsZero() || c.at.AtStart() || len(records) == 0 {
		return nil
	}
	oldest := records[0]
	if oldest.Position == c.at.Position || oldest.Checkpoint().Compare(c.at) < 0 || !c.nearEdge(oldest.Time) {
		return nil
	}
	c.atEdge = true
	return fmt.Errorf("the checkpoint's record has left the stream, which keeps records for only %v, "+
		"so any that arrived after it and before %s are gone", retention, oldest.Time.UTC().Format(time.RFC3339))
}

// noteEmpty follows the reader through a stretch without records, and notices if it is stranded: from
// a position that has been trimmed, replies can stay empty and a whole retention behind for good.
func (c *cursor) noteEmpty(lag time.Duration, asOf time.Time) {
	if c.stalled.IsZero() || lag < c.stalledLag-time.Second {
		c.stalled, c.stalledLag = time.Now(), lag
	}
	retention := c.source.retention()
	if retention > 0 && lag >= retention-arrivalSlack {
		// Such a reply says nothing of how far the shard has been read. Its time would soon pass for a loss.
		c.stranded = !c.fromOldest
		return
	}
	// If the retention has been raised lately, the oldest record is younger than that.
	if lag >= leastRetention-arrivalSlack && time.Since(c.stalled) >= strandedAfter && !c.fromOldest {
		c.stranded = true
		return
	}
	if until := asOf.Add(-lag); !asOf.IsZero() && until.After(c.at.IdleUntil) {
		c.at.IdleUntil = until
	}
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
