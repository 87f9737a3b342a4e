package kinesis_test

import (
	"encoding/json"
	"testing"
	"testing/synctest"
	"time"

	awskinesis "github.com/aws/aws-sdk-go-v2/service/kinesis"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/consumer/kinesis"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
	"github.com/shardlease/shardlease/refresher"
)

// An exchange is a request that must come, and its reply: JSON or an error code.
type exchange struct{ operation, request, reply string }

// scripted returns stream "s" under the real SDK client, expecting exactly these exchanges.
func scripted(t *testing.T, exchanges ...exchange) *kinesis.Source {
	t.Cleanup(func() { check.Equal(t, "exchanges left", len(exchanges), 0) })
	script := testserver.Script(func(operation, request string) (int, string) {
		if len(exchanges) == 0 {
			t.Fatalf("unexpected %s %s", operation, request)
		}
		next := exchanges[0]
		exchanges = exchanges[1:]
		var got, want map[string]json.RawMessage
		check.OK(t, json.Unmarshal([]byte(request), &got))
		check.OK(t, json.Unmarshal([]byte(next.request), &want))
		check.Equal(t, "operation", operation, next.operation)
		check.Equal(t, request, got, want)
		if next.reply[0] != '{' {
			return testserver.Fault(next.reply)
		}
		return 200, next.reply
	})
	return kinesis.New(awskinesis.NewFromConfig(script.Config()), kinesis.Config{Stream: "s"})
}

func TestShardsAreListedByTokenAloneAndNeverInPart(t *testing.T) {
	first := exchange{"ListShards", `{"StreamName":"s"}`, `{"Shards":[{"ShardId":"a"}],"NextToken":"t"}`}
	source := scripted(t,
		first, exchange{"ListShards", `{"NextToken":"t"}`, `{"Shards":[{"ShardId":"c","ParentShardId":"a","AdjacentParentShardId":"b"}]}`},
		first, exchange{"ListShards", `{"NextToken":"t"}`, "ExpiredNextTokenException"},
	)
	shards, err := source.Shards(t.Context())
	check.OK(t, err)
	check.Equal(t, "shards", shards, []consumer.ShardInfo{{ID: "a"}, {ID: "c", Parents: []string{"a", "b"}}})
	shards, err = source.Shards(t.Context())
	check.Equal(t, "shards", shards, nil)
	check.Contains(t, err.Error(), `stream "s"`)
}

func TestDescribe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reply := func(reply string) exchange { return exchange{"DescribeStreamSummary", `{"StreamName":"s"}`, reply} }
		source := scripted(t, reply(`{"StreamDescriptionSummary":{"StreamCreationTimestamp":1800000000}}`),
			reply("ResourceNotFoundException"), reply("AccessDeniedException"))
		second := time.Now().UTC()
		time.Sleep(900 * time.Millisecond)
		stream, err := source.Describe(t.Context())
		check.OK(t, err)
		check.Equal(t, "id", stream.ID, "2027-01-15T08:00:00Z")
		check.Equal(t, "the reply's date", stream.Now.UTC(), second)
		_, err = source.Describe(t.Context())
		check.Is(t, err, refresher.ErrInvalid, `"s": it does not exist in region us-east-1`)
		_, err = source.Describe(t.Context())
		check.Is(t, err, refresher.ErrDenied)
	})
}

func TestDeniedActionIsNamedAtStartUp(t *testing.T) {
	probe := []exchange{
		{"ListShards", `{"StreamName":"s","MaxResults":1}`, `{"Shards":[{"ShardId":"x"}]}`},
		{"GetShardIterator", `{"StreamName":"s","ShardId":"x","ShardIteratorType":"LATEST"}`, `{"ShardIterator":"i"}`},
		{"GetRecords", `{"ShardIterator":"i","Limit":1}`, `{}`},
	}
	check.OK(t, scripted(t, probe...).Open(t.Context()))
	for i, step := range probe {
		failing := func(code string) error {
			return scripted(t, append(probe[:i:i], exchange{step.operation, step.request, code})...).Open(t.Context())
		}
		check.Is(t, failing("AccessDeniedException"), refresher.ErrDenied, step.operation)
		check.OK(t, failing("ResourceNotFoundException"))
	}
}
