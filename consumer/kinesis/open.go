package kinesis

import (
	"context"
	"errors"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/shardlease/shardlease/refresher"
)

// Open implements [consumer.Source]. It tries the actions that reading needs,
// and with fan-out registers the consumer and waits until that is active.
func (s *Source) Open(ctx context.Context) error {
	// Any other failure, such as a throttle when many workers start together, is left for a reader to meet.
	if err := s.probe(ctx); errors.Is(err, refresher.ErrDenied) {
		return err
	}
	if s.cfg.FanOut == "" {
		return nil
	}
	return s.openConsumer(ctx)
}

func (s *Source) probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, optionalTimeout)
	defer cancel()
	listed, err := call(ctx, s, s.client.ListShards, &kinesis.ListShardsInput{StreamName: s.name, StreamARN: s.arn, MaxResults: aws.Int32(1)}, once)
	if err != nil || len(listed.Shards) == 0 || s.cfg.FanOut != "" {
		return err
	}
	at, err := call(ctx, s, s.client.GetShardIterator, &kinesis.GetShardIteratorInput{
		StreamName: s.name, StreamARN: s.arn, ShardId: listed.Shards[0].ShardId, ShardIteratorType: types.ShardIteratorTypeLatest,
	}, once)
	if err != nil {
		return err
	}
	_, err = call(ctx, s, s.client.GetRecords, &kinesis.GetRecordsInput{StreamARN: s.arn, ShardIterator: at.ShardIterator, Limit: aws.Int32(1)}, once)
	return err
}
