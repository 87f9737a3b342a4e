// Package kinesis is the [consumer.Source] for a Kinesis data stream. It polls
// each shard with GetRecords.
package kinesis

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"
	"github.com/aws/smithy-go"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/refresher"
)

// The SDK sets no deadline of its own. This leaves time for a 10 MiB reply.
const callTimeout = 20 * time.Second

var streamName = regexp.MustCompile(`^[a-zA-Z0-9_.-]{1,128}$`)

// A Source is one Kinesis stream.
type Source struct {
	client *kinesis.Client
	stream string
}

// New returns the stream with the given name.
func New(client *kinesis.Client, stream string) *Source {
	return &Source{client: client, stream: stream}
}

// Name implements [consumer.Source].
func (s *Source) Name() string { return s.stream }

// Describe implements [consumer.Source].
func (s *Source) Describe(ctx context.Context) (consumer.Stream, error) {
	if !streamName.MatchString(s.stream) {
		return consumer.Stream{}, fmt.Errorf("%w stream name %q: use 1 to 128 letters, digits, '_', '-' and '.'", refresher.ErrInvalid, s.stream)
	}
	out, err := call(ctx, s, s.client.DescribeStreamSummary, &kinesis.DescribeStreamSummaryInput{StreamName: &s.stream})
	if code(err) == "ResourceNotFoundException" {
		return consumer.Stream{}, fmt.Errorf("%w stream %q: it does not exist in region %s: %w", refresher.ErrInvalid, s.stream, s.client.Options().Region, err)
	}
	if err != nil {
		return consumer.Stream{}, err
	}
	now, dated := awsmiddleware.GetServerTime(out.ResultMetadata)
	if !dated || out.StreamDescriptionSummary == nil {
		return consumer.Stream{}, fmt.Errorf("stream %q: the reply to DescribeStreamSummary has no date or no summary", s.stream)
	}
	// A stream created again has the same ARN and shard ids; only this differs.
	created := aws.ToTime(out.StreamDescriptionSummary.StreamCreationTimestamp)
	return consumer.Stream{ID: created.UTC().Format(time.RFC3339Nano), Now: now}, nil
}

// CheckAccess implements [consumer.Source]. Any other failure, such as a
// throttle when many workers start together, is left for the reader to meet.
func (s *Source) CheckAccess(ctx context.Context) error {
	if err := s.readOnce(ctx); errors.Is(err, refresher.ErrDenied) {
		return err
	}
	return nil
}

func (s *Source) readOnce(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, seekTimeout)
	defer cancel()
	listed, err := call(ctx, s, s.client.ListShards, &kinesis.ListShardsInput{StreamName: &s.stream, MaxResults: aws.Int32(1)})
	if err != nil || len(listed.Shards) == 0 {
		return err
	}
	at, err := call(ctx, s, s.client.GetShardIterator, &kinesis.GetShardIteratorInput{
		StreamName: &s.stream, ShardId: listed.Shards[0].ShardId, ShardIteratorType: types.ShardIteratorTypeLatest,
	})
	if err != nil {
		return err
	}
	_, err = call(ctx, s, s.client.GetRecords, &kinesis.GetRecordsInput{ShardIterator: at.ShardIterator, Limit: aws.Int32(1)})
	return err
}

// Shards implements [consumer.Source].
func (s *Source) Shards(ctx context.Context) ([]consumer.Shard, error) {
	var shards []consumer.Shard
	for in := (&kinesis.ListShardsInput{StreamName: &s.stream}); ; {
		out, err := call(ctx, s, s.client.ListShards, in)
		if err != nil {
			return nil, err
		}
		for _, listed := range out.Shards {
			shard := consumer.Shard{ID: aws.ToString(listed.ShardId)}
			for _, parent := range []*string{listed.ParentShardId, listed.AdjacentParentShardId} {
				if parent != nil {
					shard.Parents = append(shard.Parents, *parent)
				}
			}
			shards = append(shards, shard)
		}
		if aws.ToString(out.NextToken) == "" {
			return shards, nil
		}
		// Kinesis refuses a stream name beside a token.
		in = &kinesis.ListShardsInput{NextToken: out.NextToken}
	}
}

func call[In, Out any](
	ctx context.Context, s *Source, api func(context.Context, *In, ...func(*kinesis.Options)) (*Out, error), in *In,
) (*Out, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	out, err := api(ctx, in)
	switch code(err) {
	case "AccessDeniedException", "UnrecognizedClientException", "InvalidSignatureException", "ExpiredTokenException":
		err = fmt.Errorf("%w: %w", refresher.ErrDenied, err)
	}
	if err != nil {
		return nil, fmt.Errorf("stream %q: %w", s.stream, err)
	}
	return out, nil
}

func code(err error) string {
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		return api.ErrorCode()
	}
	return ""
}
