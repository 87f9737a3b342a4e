package kinesis

import (
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/refresher"
)

// childrenOf returns the shards that follow a parent, or nil if any is malformed. A child
// whose parents were incomplete would start too early, so it is better found by a listing.
func childrenOf(parent string, named []types.ChildShard) []consumer.ShardInfo {
	var children []consumer.ShardInfo
	for _, shard := range named {
		child := consumer.ShardInfo{ID: aws.ToString(shard.ShardId), Parents: shard.ParentShards}
		namesParents := slices.Contains(child.Parents, parent) && !slices.Contains(child.Parents, "")
		if child.ID == "" || !namesParents || slices.Contains(child.Parents, child.ID) {
			return nil
		}
		child.HashRange = hashRangeOf(shard.HashKeyRange)
		children = append(children, child)
	}
	return children
}

func hashRangeOf(r *types.HashKeyRange) refresher.HashRange {
	if r == nil {
		return refresher.HashRange{}
	}
	return refresher.HashRange{First: aws.ToString(r.StartingHashKey), Last: aws.ToString(r.EndingHashKey)}
}
