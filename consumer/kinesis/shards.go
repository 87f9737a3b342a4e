package kinesis

import (
	"context"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/shardlease/shardlease/consumer"
)

// Shards implements [consumer.Source].
func (s *Source) Shards(ctx context.Context) ([]consumer.ShardInfo, error) {
	return s.shards(ctx, nil)
}

func (s *Source) shardsSince(ctx context.Context, t time.Time) ([]consumer.ShardInfo, error) {
	return s.shards(ctx, &types.ShardFilter{Type: types.ShardFilterTypeFromTimestamp, Timestamp: &t})
}

func (s *Source) shards(ctx context.Context, filter *types.ShardFilter) ([]consumer.ShardInfo, error) {
	listed, err := s.listShards(ctx, filter)
	if err != nil {
		return nil, err
	}
	// A stream always has a shard, and no shards would mean that all had expired.
	if len(listed) == 0 {
		return nil, fmt.Errorf("stream %q lists no shards", s.cfg.Stream)
	}
	shards := make([]consumer.ShardInfo, len(listed))
	for i, shard := range listed {
		shards[i].ID = aws.ToString(shard.ShardId)
		shards[i].HashRange = hashRangeOf(shard.HashKeyRange)
		for _, parent := range []*string{shard.ParentShardId, shard.AdjacentParentShardId} {
			if parent != nil {
				shards[i].Parents = append(shards[i].Parents, *parent)
			}
		}
	}
	return shards, nil
}

func (s *Source) listShards(ctx context.Context, filter *types.ShardFilter) (shards []types.Shard, err error) {
	for in := (&kinesis.ListShardsInput{StreamName: s.name, StreamARN: s.arn, ShardFilter: filter}); ; {
		out, err := call(ctx, s, s.client.ListShards, in)
		if err != nil {
			return nil, err
		}
		if shards = append(shards, out.Shards...); aws.ToString(out.NextToken) == "" {
			return shards, nil
		}
		// Kinesis refuses a stream's name, its ARN or a filter beside a token.
		in = &kinesis.ListShardsInput{NextToken: out.NextToken}
	}
}
