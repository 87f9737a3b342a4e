package kinesis

import (
	"testing"
	"testing/synctest"

	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/fakekinesis"
	"github.com/shardlease/shardlease/refresher"
)

func TestLastPageNamesTheChildren(t *testing.T) {
	for _, fanOut := range []string{"", "c"} {
		synctest.Test(t, func(t *testing.T) {
			stream := fakekinesis.New(2)
			stream.Register()
			stream.AddShard("2", "0", "1")
			source := New(stream.Client(), Config{Stream: fakekinesis.Name, FanOut: fanOut})
			_, err := source.Describe(t.Context())
			check.OK(t, err)
			reader := source.NewReader("0", refresher.Checkpoint{Position: refresher.TrimHorizon})
			defer reader.Close()
			page, err := reader.Read(t.Context(), anyRoom{})
			check.OK(t, err)
			check.Equal(t, "children", page.Children, []consumer.ShardInfo{
				{ID: "2", Parents: []string{"0", "1"}, HashRange: refresher.HashRange{First: "20", Last: "29"}},
			})
		})
	}
}

func TestOneMalformedChildDiscardsThemAll(t *testing.T) {
	good := types.ChildShard{ShardId: new("a"), ParentShards: []string{"p"}}
	for _, bad := range []types.ChildShard{
		{ShardId: new("b")},
		{ParentShards: []string{"p"}},
		{ShardId: new("b"), ParentShards: []string{"other"}},
		{ShardId: new("b"), ParentShards: []string{"p", ""}},
		{ShardId: new("b"), ParentShards: []string{"p", "b"}},
	} {
		check.Equal(t, "children", childrenOf("p", []types.ChildShard{good, bad}), nil)
	}
}
