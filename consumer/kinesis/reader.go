package kinesis

import (
	"context"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/refresher"
)

// A shard serves five reads a second, shared among all who poll it.
const (
	pollBehind = 210 * time.Millisecond
	pollBusy   = 500 * time.Millisecond
	pollIdle   = time.Second
	idleAfter  = 10 // empty replies in a row

	maxRecords = 10_000 // in one reply

	// GetShardIterator is a small call, and a shard is paused until it is answered.
	seekTimeout = 3 * time.Second
)

// NewReader implements [consumer.Source].
func (s *Source) NewReader(shard string, from refresher.Checkpoint) consumer.Reader {
	return &reader{source: s, shard: shard, from: from}
}

type reader struct {
	source *Source
	shard  string
	// from follows the records read, so a new iterator goes on where the old one was.
	from     refresher.Checkpoint
	iterator *string
	nextCall time.Time
	empties  int
}

func (r *reader) Read(ctx context.Context) (consumer.Page, error) {
	if !pace.Sleep(ctx, time.Until(r.nextCall)) {
		return consumer.Page{}, ctx.Err()
	}
	fresh := r.iterator == nil
	if fresh {
		if err := r.seek(ctx); err != nil {
			return consumer.Page{}, err
		}
	}
	sent := time.Now()
	r.nextCall = sent.Add(pollBehind)
	out, err := call(ctx, r.source, r.source.client.GetRecords, &kinesis.GetRecordsInput{ShardIterator: r.iterator})
	if err != nil {
		// A good iterator is kept, because it may be far into an empty stretch.
		expired := code(err) == "ExpiredIteratorException"
		if expired || code(err) == "InvalidArgumentException" {
			r.iterator = nil
		}
		if expired && !fresh {
			return consumer.Page{}, nil
		}
		return consumer.Page{}, err
	}
	r.iterator, r.nextCall = out.NextShardIterator, sent.Add(r.interval(out))

	// Only a missing iterator means the end; an empty reply means nothing.
	page := consumer.Page{Records: make([]consumer.Record, len(out.Records)), End: out.NextShardIterator == nil}
	for i, record := range out.Records {
		page.Records[i] = consumer.Record{
			Position: aws.ToString(record.SequenceNumber), Key: aws.ToString(record.PartitionKey),
			Time: aws.ToTime(record.ApproximateArrivalTimestamp), Data: record.Data,
		}
		r.from.Position = page.Records[i].Position
	}
	return page, nil
}

func (r *reader) interval(out *kinesis.GetRecordsOutput) time.Duration {
	if r.empties++; len(out.Records) > 0 {
		r.empties = 0
	}
	switch {
	case aws.ToInt64(out.MillisBehindLatest) > 0 || len(out.Records) >= maxRecords:
		return pollBehind
	case r.empties >= idleAfter:
		return pollIdle
	}
	return pollBusy
}

func (r *reader) seek(ctx context.Context) error {
	in := &kinesis.GetShardIteratorInput{StreamName: &r.source.stream, ShardId: &r.shard}
	switch r.from.Position {
	case refresher.TrimHorizon:
		in.ShardIteratorType = types.ShardIteratorTypeTrimHorizon
	case refresher.AtTimestamp:
		in.ShardIteratorType, in.Timestamp = types.ShardIteratorTypeAtTimestamp, &r.from.Time
	default:
		in.ShardIteratorType, in.StartingSequenceNumber = types.ShardIteratorTypeAfterSequenceNumber, &r.from.Position
	}
	ctx, cancel := context.WithTimeout(ctx, seekTimeout)
	defer cancel()
	out, err := call(ctx, r.source, r.source.client.GetShardIterator, in)
	if err == nil {
		r.iterator = out.ShardIterator
	}
	return err
}
