package kinesis

import (
	"cmp"
	"context"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/internal/allowance"
	"github.com/shardlease/shardlease/internal/pace"
)

const (
	idleAfter = 10 // empty replies in a row
	pollIdle  = time.Second

	// The limits of one reply.
	maxRecords = 10_000
	maxBytes   = 10 << 20
	// A record's JSON takes about this much besides its data, which is in base64.
	recordJSON = 200

	// Until the size of its records is known, a shard is asked for this many.
	firstLimit = 500
	// A shard that was caught up this recently has little to send.
	recently    = 2 * time.Second
	smallerPage = 32 << 10
	// Five replies of this size are all that a shard serves in a second.
	catchUpBytes = 2 << 20 / 5
	// Five of this many records are twice what it accepts in one.
	catchUpRecords = 400
)

// A poller reads with GetRecords.
type poller struct {
	cursor
	iterator       *string
	lastCall, next time.Time
	polls, empties int
	caughtUp       bool
	lastSize       int64
	recordSize     *recordSize
}

func (p *poller) Close() {}

func (p *poller) Read(ctx context.Context, room consumer.Room) (consumer.Page, error) {
	for pace.Sleep(ctx, time.Until(p.next)) {
		p.checkRetention(ctx)
		fresh := p.iterator == nil
		page, err := p.poll(ctx, room)
		if err == nil {
			p.throttled = time.Time{}
			page.Next = time.Until(p.next)
			return page, nil
		}
		if p.noteDropped(err) {
			continue
		}
		// Any other iterator is kept, because it may be far into an empty stretch.
		expired := code(err) == "ExpiredIteratorException"
		if expired || code(err) == "InvalidArgumentException" {
			p.iterator = nil
		}
		if expired && !fresh {
			continue
		}
		delay, err := p.ride(err)
		p.next = time.Now().Add(max(delay, MinPollEvery))
		if err != nil {
			return consumer.Page{}, err
		}
		if err := room.Reserve(ctx, 0); err != nil {
			return consumer.Page{}, err
		}
	}
	return consumer.Page{}, ctx.Err()
}

func (p *poller) poll(ctx context.Context, room consumer.Room) (consumer.Page, error) {
	if p.iterator == nil {
		if err := p.seek(ctx); err != nil {
			return consumer.Page{}, err
		}
	}
	decoder := recordsDecoder{allowed: &allowance.Allowance{Room: room}}
	limit, err := p.reserve(ctx, decoder.allowed)
	if err != nil {
		return consumer.Page{}, err
	}
	s, asOf := p.source, p.source.now()
	p.lastCall = time.Now()
	p.next = p.lastCall.Add(MinPollEvery)
	out, err := call(ctx, s, s.client.GetRecords, &kinesis.GetRecordsInput{StreamARN: s.arn, ShardIterator: p.iterator, Limit: &limit}, once, decoder.install)
	// Only a missing iterator means the end; an empty reply means nothing.
	if err == nil && out.NextShardIterator == nil && len(out.ChildShards) == 0 {
		if err = p.confirmEnd(ctx); err != nil {
			p.iterator = nil
		}
	}
	if err != nil {
		return consumer.Page{}, err
	}
	count, memory := p.measure(decoder.records)
	if err := decoder.allowed.Cover(ctx, memory, replyPatience); err != nil {
		return consumer.Page{}, err
	}
	s.setClock(out.ResultMetadata)
	read := len(decoder.records)
	page := p.page(decoder.records, count, time.Duration(aws.ToInt64(out.MillisBehindLatest))*time.Millisecond, asOf)
	p.iterator, page.End = out.NextShardIterator, out.NextShardIterator == nil
	if page.End {
		page.Children = childrenOf(p.shard, out.ChildShards)
	}
	p.schedule(page, read, len(decoder.data), read >= int(limit))
	return page, nil
}

// reserve makes room for the next reply, and returns how many records to ask for.
func (p *poller) reserve(ctx context.Context, allowed *allowance.Allowance) (int32, error) {
	_, most := p.pageFor(allowed.Room)
	soon := p.source.cfg.PollEvery + recently
	small := p.caughtUp && time.Since(p.lastCall) < soon
	if small {
		most = min(max(4*p.lastSize, smallerPage), most)
	}
	if err := allowed.Reserve(ctx, max(most, p.dropped)); err != nil {
		return 0, err
	}
	// The wait may have been long, and other shards may have shown the size of a record meanwhile.
	if small && time.Since(p.lastCall) >= soon {
		return p.reserve(ctx, allowed)
	}
	limit, _ := p.pageFor(allowed.Room)
	return limit, nil
}

// pageFor returns how many records make a fair page, and the memory that reading them would take.
func (p *poller) pageFor(room consumer.Room) (limit int32, bytes int64) {
	size := cmp.Or(p.recordSize, p.source.recordSize.Load())
	if size == nil {
		return firstLimit, maxBytes
	}
	records := min(max(room.PageSize()/size.inMemory, min(catchUpBytes/size.inStream, catchUpRecords), 1), maxRecords)
	body := min(records*(size.inStream*4/3+recordJSON), maxBody)
	return int32(records), max(replyCopies*body, min(records*size.inMemory, 2*maxBytes))
}

// A recordSize is the average of a Kinesis record, before and after unpacking.
type recordSize struct{ inStream, inMemory int64 }

// schedule is quick when behind, and frugal when idle.
func (p *poller) schedule(page consumer.Page, read, bytes int, full bool) {
	p.polls++
	if p.empties++; read > 0 {
		p.empties = 0
	}
	if p.lastSize = page.Size(); len(page.Records) > 0 {
		p.recordSize = &recordSize{inStream: int64(bytes/read + 1), inMemory: max(p.lastSize, int64(bytes))/int64(read) + 1}
		p.source.recordSize.Store(p.recordSize)
	}
	every := p.source.cfg.PollEvery
	p.caughtUp = !full && page.Lag <= every+time.Second
	switch {
	case !p.caughtUp, p.lastSize == 0 && p.polls == 1: // a shard that has just moved is probably busy
		every = MinPollEvery
	case p.empties >= idleAfter:
		every = max(every, pollIdle)
	}
	p.next = p.lastCall.Add(every)
}

func (p *poller) seek(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, seekTimeout)
	defer cancel()
	s, start := p.source, p.start()
	out, err := call(ctx, s, s.client.GetShardIterator, &kinesis.GetShardIteratorInput{
		StreamName: s.name, StreamARN: s.arn, ShardId: &p.shard,
		ShardIteratorType: start.Type, Timestamp: start.Timestamp, StartingSequenceNumber: start.SequenceNumber,
	}, once)
	if err == nil {
		p.iterator, p.caughtUp = out.ShardIterator, false
	}
	return err
}
