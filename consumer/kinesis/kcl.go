package kinesis

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/shardlease/shardlease/refresher"
)

// KCLStream implements [consumer.KCLSource].
func (s *Source) KCLStream() refresher.KCLStream {
	summary := s.summary.Load()
	if summary == nil {
		return refresher.KCLStream{}
	}
	stream, _ := arn.Parse(aws.ToString(summary.StreamARN)) // it is the service's own
	return refresher.KCLStream{
		Account: stream.AccountID, Name: strings.TrimPrefix(stream.Resource, "stream/"),
		Epoch: strconv.FormatInt(aws.ToTime(summary.StreamCreationTimestamp).Unix(), 10),
	}
}

// CheckPosition implements [consumer.KCLSource].
func (s *Source) CheckPosition(ctx context.Context, shard, position string) error {
	_, err := call(ctx, s, s.client.GetShardIterator, &kinesis.GetShardIteratorInput{
		StreamName: s.name, StreamARN: s.arn, ShardId: &shard,
		ShardIteratorType: types.ShardIteratorTypeAtSequenceNumber, StartingSequenceNumber: &position,
	})
	if s.cfg.FanOut != "" && errors.Is(err, refresher.ErrDenied) {
		return nil // fan-out needs no such permission, and a subscription will refuse a wrong position
	}
	if code(err) == invalidArgument || code(err) == "ValidationException" {
		return fmt.Errorf("%w checkpoint %q of %s: %w", refresher.ErrInvalid, position, shard, err)
	}
	return err
}
