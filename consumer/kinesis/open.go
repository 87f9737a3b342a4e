package kinesis

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/refresher"
)

const registerTimeout = 2 * time.Minute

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
	return s.register(ctx)
}

func (s *Source) probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, seekTimeout)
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

// register finds the fan-out consumer's ARN, which changes if it is registered anew.
func (s *Source) register(ctx context.Context) error {
	summary := s.summary.Load()
	if summary == nil {
		return fmt.Errorf("%w use of stream %q: it has not been described", refresher.ErrInvalid, s.cfg.Stream)
	}
	backoff := pace.Backoff{Min: 250 * time.Millisecond, Max: 5 * time.Second}
	for start := time.Now(); ; {
		out, err := call(ctx, s, s.client.DescribeStreamConsumer, &kinesis.DescribeStreamConsumerInput{StreamARN: summary.StreamARN, ConsumerName: &s.cfg.FanOut})
		if code(err) == "ResourceNotFoundException" {
			_, err = call(ctx, s, s.client.RegisterStreamConsumer, &kinesis.RegisterStreamConsumerInput{StreamARN: summary.StreamARN, ConsumerName: &s.cfg.FanOut})
		} else if err == nil && out.ConsumerDescription != nil && out.ConsumerDescription.ConsumerStatus == types.ConsumerStatusActive {
			s.consumerARN.Store(out.ConsumerDescription.ConsumerARN)
			return nil
		}
		// "In use" means that another worker has just registered it.
		if err != nil && code(err) != "ResourceInUseException" {
			return fmt.Errorf("fan-out consumer %q: %w", s.cfg.FanOut, err)
		}
		if time.Since(start) > registerTimeout || !backoff.Wait(ctx) {
			return fmt.Errorf("fan-out consumer %q of stream %q is not active yet", s.cfg.FanOut, s.cfg.Stream)
		}
	}
}
