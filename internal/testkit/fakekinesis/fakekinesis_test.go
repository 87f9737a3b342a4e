package fakekinesis_test

import (
	"errors"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"
	"github.com/aws/smithy-go"

	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/fakekinesis"
)

// Other packages' tests of limits would pass whatever they did if the fake enforced none.

type rig struct {
	*testing.T
	*fakekinesis.Stream
	client *kinesis.Client
}

func withStream(t *testing.T, test func(rig)) {
	synctest.Test(t, func(t *testing.T) {
		stream := fakekinesis.New(1)
		test(rig{t, stream, kinesis.New(stream.Client().Options(), func(o *kinesis.Options) { o.RetryMaxAttempts = 1 })})
	})
}

func codeOf[Out any](_ Out, err error) string {
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		return api.ErrorCode()
	}
	return ""
}

func (r rig) seek() (*kinesis.GetShardIteratorOutput, error) {
	return r.client.GetShardIterator(r.Context(), &kinesis.GetShardIteratorInput{
		StreamName: new(fakekinesis.Name), ShardId: new("0"), ShardIteratorType: types.ShardIteratorTypeTrimHorizon,
	})
}

// reader returns a function that reads the shard's first page again and again.
func (r rig) reader() func() (*kinesis.GetRecordsOutput, error) {
	at, err := r.seek()
	check.OK(r, err)
	return func() (*kinesis.GetRecordsOutput, error) {
		return r.client.GetRecords(r.Context(), &kinesis.GetRecordsInput{ShardIterator: at.ShardIterator})
	}
}

func TestLargeReplyShutsTheShardUnderEveryModel(t *testing.T) {
	for _, model := range fakekinesis.Models {
		withStream(t, func(r rig) {
			r.SetModel(model)
			r.Put("0", make([]byte, fakekinesis.BytesPerSecond*5/4))
			read := r.reader()
			check.Equal(r, "at first", codeOf(read()), "")
			time.Sleep(200 * time.Millisecond)
			check.Equal(r, model.String(), codeOf(read()), fakekinesis.Throttled)
			time.Sleep(1100 * time.Millisecond)
			check.Equal(r, "later", codeOf(read()), "")
		})
	}
}

func TestCallRates(t *testing.T) {
	withStream(t, func(r rig) {
		read := r.reader()
		r.NewStream("other", 1)
		time.Sleep(time.Second)
		allowed := func(call func(n int) string) (n int) {
			for n < 100 && call(n) == "" {
				n++
			}
			return n
		}
		check.Equal(r, "reads", allowed(func(int) string { return codeOf(read()) }), 5)
		check.Equal(r, "seeks", allowed(func(int) string { return codeOf(r.seek()) }), 5)
		check.Equal(r, "summaries of two streams", allowed(func(n int) string {
			name := []string{fakekinesis.Name, "other"}[n%2]
			return codeOf(r.client.DescribeStreamSummary(r.Context(), &kinesis.DescribeStreamSummaryInput{StreamName: &name}))
		}), 20)
		check.Equal(r, "registrations", allowed(func(n int) string {
			in := &kinesis.RegisterStreamConsumerInput{StreamARN: new(r.ARN()), ConsumerName: new(strconv.Itoa(n))}
			return codeOf(r.client.RegisterStreamConsumer(r.Context(), in))
		}), 5)
	})
}

func TestIteratorsAndTokensExpire(t *testing.T) {
	withStream(t, func(r rig) {
		r.AddShard("1", "0")
		read := r.reader()
		first, err := r.client.ListShards(r.Context(), &kinesis.ListShardsInput{StreamARN: new(r.ARN()), MaxResults: new(int32(1))})
		check.OK(r, err)
		filtered := &kinesis.ListShardsInput{NextToken: first.NextToken, ShardFilter: &types.ShardFilter{Type: "AT_LATEST"}}
		check.Equal(r, "a filter beside a token", codeOf(r.client.ListShards(r.Context(), filtered)), "InvalidArgumentException")
		time.Sleep(301 * time.Second)
		next := &kinesis.ListShardsInput{NextToken: first.NextToken}
		check.Equal(r, "token", codeOf(r.client.ListShards(r.Context(), next)), "ExpiredNextTokenException")
		check.Equal(r, "iterator", codeOf(read()), "ExpiredIteratorException")
	})
}

func TestShardFilters(t *testing.T) {
	withStream(t, func(r rig) {
		time.Sleep(time.Hour)
		r.AddShard("1", "0")
		between := time.Now().Add(time.Minute)
		time.Sleep(time.Hour)
		r.Split("1", "2", "3")
		for want, filter := range map[string]types.ShardFilter{
			"0123": {Type: "FROM_TRIM_HORIZON"},
			"0":    {Type: "AT_TRIM_HORIZON"},
			"23":   {Type: "AT_LATEST"},
			"1":    {Type: "AT_TIMESTAMP", Timestamp: &between},
			"123":  {Type: "FROM_TIMESTAMP", Timestamp: &between},
			"3":    {Type: "AFTER_SHARD_ID", ShardId: new("2")},
		} {
			out, err := r.client.ListShards(r.Context(), &kinesis.ListShardsInput{StreamARN: new(r.ARN()), ShardFilter: &filter})
			check.OK(r, err)
			var got string
			for _, shard := range out.Shards {
				got += *shard.ShardId
			}
			check.Equal(r, string(filter.Type), got, want)
		}
	})
}

func TestNewcomerTakesOverASubscriptionAfterFiveSeconds(t *testing.T) {
	withStream(t, func(r rig) {
		in := &kinesis.SubscribeToShardInput{
			ConsumerARN: new(r.RegisterAs("c")), ShardId: new("0"), StartingPosition: &types.StartingPosition{Type: "LATEST"},
		}
		// The SDK's subscriptions share a decoder that is not guarded, so the first has a client to itself.
		first, err := r.Client().SubscribeToShard(r.Context(), in)
		check.OK(r, err)
		check.Equal(r, "at once", codeOf(r.client.SubscribeToShard(r.Context(), in)), fakekinesis.LimitExceeded)
		time.Sleep(4 * time.Second)
		check.Equal(r, "after 4 s", codeOf(r.client.SubscribeToShard(r.Context(), in)), "ResourceInUseException")
		time.Sleep(time.Second)
		second, err := r.client.SubscribeToShard(r.Context(), in)
		check.OK(r, err)
		defer second.GetStream().Close()
		for open := true; open; {
			_, open = <-first.GetStream().Events()
		}
		check.Equal(r, "the first", codeOf(first, first.GetStream().Close()), "ResourceInUseException")
	})
}
