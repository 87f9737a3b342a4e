package kinesis

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/internal/allowance"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/refresher"
)

const (
	idleAfter = 10 // empty replies in a row
	pollIdle  = time.Second
	// After a throttle Kinesis refuses calls for this long.
	throttlePause = time.Second

	// A record's JSON takes about this much besides its data, which is in base64.
	recordJSON = 200
	// A shard that was caught up this recently has little to send.
	recently    = 2 * time.Second
	smallerPage = 32 << 10
)

// A shard is paused until its call is answered, so a dead connection must be noticed soon.
var pollPatience = patience{least: 5 * time.Second}

// A poller reads with GetRecords.
type poller struct {
	cursor
	pacer    pacer
	iterator *string
	// plainDecoding leaves replies to the SDK, for the sake of a middleware that works on their records.
	plainDecoding bool

	lastCall, lastPage, next time.Time
	polls, empties           int
	caughtUp                 bool
	lastSize                 int64
	recordSize               *recordSize
}

func (p *poller) Close() {}

func (p *poller) Read(ctx context.Context, room consumer.Room) (consumer.Page, error) {
	if p.polls > 0 {
		p.pacer.turn, p.pacer.prompt = time.Since(p.lastCall), time.Since(p.lastPage) < MinPollEvery
	}
	for pace.Sleep(ctx, time.Until(p.next)) {
		p.checkRetention(ctx)
		fresh := p.iterator == nil
		page, err := p.poll(ctx, room)
		if err == nil {
			p.outage, p.lastPage = outage{}, time.Now()
			page.Next = time.Until(p.next)
			return page, nil
		}
		if p.noteDropped(err) {
			continue
		}
		// Any other iterator is kept, because it may be far into an empty stretch.
		expired := code(err) == "ExpiredIteratorException"
		if expired || code(err) == invalidArgument {
			p.iterator = nil
		}
		if expired && !fresh {
			continue
		}
		if err := p.backOff(err); err != nil {
			return consumer.Page{}, err
		}
		if err := room.Reserve(ctx, 0); err != nil {
			return consumer.Page{}, err
		}
	}
	return consumer.Page{}, ctx.Err()
}

// backOff puts the next call off after a failure, and returns the error if it is to be reported.
func (p *poller) backOff(failure error) error {
	delay, err := p.outage.ride(failure)
	// A reader's first call may meet what the shard's last holder has just used, which soon passes.
	justMoved := p.polls == 0 && p.outage.failures == 1
	if errors.Is(failure, refresher.ErrThrottled) && !justMoved {
		delay = throttlePause + delay/2
		if p.polls > 0 {
			p.pacer.noteThrottle()
		}
	}
	p.next = time.Now().Add(max(delay, MinPollEvery, time.Until(p.next)))
	return err
}

func (p *poller) poll(ctx context.Context, room consumer.Room) (consumer.Page, error) {
	if p.iterator == nil {
		if err := p.seek(ctx); err != nil {
			return consumer.Page{}, err
		}
	}
	allowed := &allowance.Allowance{Room: room}
	limit, err := p.reserve(ctx, allowed)
	if err != nil {
		return consumer.Page{}, err
	}
	asOf := p.source.now()
	out, records, err := p.fetch(ctx, allowed, limit)
	if err != nil {
		return consumer.Page{}, err
	}
	// Only a missing iterator means the end; an empty reply means nothing.
	end := out.NextShardIterator == nil
	if end && len(out.ChildShards) == 0 {
		if err := p.confirmEnd(ctx); err != nil {
			p.iterator = nil
			return consumer.Page{}, err
		}
	}
	count, memory := p.measure(records)
	if err := allowed.Cover(ctx, memory, replyPatience); err != nil {
		return consumer.Page{}, err
	}
	p.source.setClock(out.ResultMetadata)
	read, bytes := len(records), streamBytes(records)
	page := p.page(records, count, lagOf(out.MillisBehindLatest), asOf)
	p.iterator, page.End = out.NextShardIterator, end
	if end {
		page.Children = childrenOf(p.shard, out.ChildShards)
	} else if p.stranded {
		p.iterator = nil
	}
	p.schedule(page, read, bytes, read >= int(limit))
	return page, nil
}

// fetch calls GetRecords, and puts the next call off for as long as the shard's limits ask.
func (p *poller) fetch(
	ctx context.Context, allowed *allowance.Allowance, limit int32,
) (*kinesis.GetRecordsOutput, []consumer.Record, error) {
	s, decoder := p.source, &recordsDecoder{allowed: allowed}
	options := []option{once}
	if !p.plainDecoding {
		options = append(options, decoder.install)
	}
	w := s.link.watch(ctx, p.outage.extend(pollPatience))
	defer w.close()
	p.lastCall = time.Now()
	in := &kinesis.GetRecordsInput{StreamARN: s.arn, ShardIterator: p.iterator, Limit: &limit}
	out, err := callWatched(s, w, s.client.GetRecords, in, options...)
	if err != nil {
		// The shard has served a reply even if it was dropped or cut off.
		p.next = p.lastCall.Add(p.pacer.gap(min(decoder.bodySize*3/4, maxBytes)))
		_, dropped := errors.AsType[*allowance.TooLargeError](err)
		if errors.Is(err, errSilent) || decoder.bodySize > 0 && !dropped {
			p.pacer.noteCut()
		}
		return nil, nil, err
	}
	// The decoder leaves out.Records empty. Any that are there come from a middleware, or from an SDK that has
	// ignored the decoder. The iterator moves past them, so they must be delivered.
	records := decoder.records
	if len(records) == 0 {
		records = recordsOf(out.Records)
	}
	bytes := streamBytes(records)
	p.pacer.noteReply(bytes, w.download)
	p.pacer.noteLatency(w.answered.Sub(p.lastCall))
	p.next = p.lastCall.Add(p.pacer.gap(bytes))
	if len(decoder.records) > 0 && len(out.Records) > 0 {
		p.plainDecoding = true
		return nil, nil, errors.New("a middleware added records to a reply without seeing those that were in it")
	}
	return out, records, nil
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
	// Room that is held without need makes the rest wait.
	limit, needed := p.pageFor(allowed.Room)
	if small && time.Since(p.lastCall) >= soon || needed < most/2 {
		return p.reserve(ctx, allowed)
	}
	return limit, nil
}

// pageFor returns how many records to ask for, and the memory that reading them would take.
func (p *poller) pageFor(room consumer.Room) (limit int32, bytes int64) {
	size := cmp.Or(p.recordSize, p.source.recordSize.Load())
	if size == nil {
		return firstLimit, maxBytes
	}
	var interval time.Duration
	if p.caughtUp {
		interval = p.source.cfg.PollEvery
	}
	records := p.pacer.limit(*size, room.PageSize(), interval)
	body := min(records*(size.inStream*4/3+recordJSON), maxBody)
	return int32(records), max(replyCopies*body, min(records*size.inMemory, 2*maxBytes))
}

// schedule learns from a page, and sets the time of the next call.
func (p *poller) schedule(page consumer.Page, read int, bytes int64, full bool) {
	p.polls++
	p.empties++
	p.lastSize = page.Size()
	if read > 0 {
		p.empties = 0
	}
	if len(page.Records) > 0 {
		p.recordSize = &recordSize{inStream: bytes/int64(read) + 1, inMemory: max(p.lastSize, bytes)/int64(read) + 1}
		p.source.recordSize.Store(p.recordSize)
	}
	p.caughtUp = !full && page.Lag <= p.source.cfg.PollEvery+time.Second
	p.next = p.lastCall.Add(p.gapAfter(bytes))
}

// gapAfter is quick when behind, and frugal when idle.
func (p *poller) gapAfter(bytes int64) time.Duration {
	every := p.source.cfg.PollEvery
	switch {
	case !p.caughtUp && p.polls == shardCalls-1:
		// One of the calls of this first second may have gone to the shard's last holder, or to the check at start-up.
		return max(p.pacer.gap(bytes), 2*MinPollEvery)
	case !p.caughtUp:
		return p.pacer.gap(bytes)
	case p.lastSize == 0 && p.polls == 1:
		every = MinPollEvery // a shard that has just moved is probably busy
	case p.empties >= idleAfter:
		every = max(every, pollIdle)
	}
	return max(every, stretch(timeToServe(bytes), margin))
}

func (p *poller) seek(ctx context.Context) error {
	s, start := p.source, p.start()
	w := s.link.watch(ctx, p.outage.extend(pollPatience))
	defer w.close()
	sent := time.Now()
	out, err := callWatched(s, w, s.client.GetShardIterator, &kinesis.GetShardIteratorInput{
		StreamName: s.name, StreamARN: s.arn, ShardId: &p.shard,
		ShardIteratorType: start.Type, Timestamp: start.Timestamp, StartingSequenceNumber: start.SequenceNumber,
	}, once)
	if err == nil {
		p.iterator, p.caughtUp = out.ShardIterator, false
		p.pacer.noteLatency(w.answered.Sub(sent))
	}
	return err
}

// streamBytes returns what records count towards their shard's limit.
func streamBytes(records []consumer.Record) (bytes int64) {
	for i := range records {
		bytes += int64(len(records[i].Data) + len(records[i].Key))
	}
	return bytes
}

func lagOf(millis *int64) time.Duration { return time.Duration(aws.ToInt64(millis)) * time.Millisecond }
