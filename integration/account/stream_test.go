package account

import (
	"context"
	"fmt"
	"math/big"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/internal/testkit/check"
)

const (
	firstShards = 2
	// Some of this many keys hash to each quarter of the range, so every shard has records, also after the split.
	keys     = 16
	putEvery = 250 * time.Millisecond
)

// createStream asks for provisioned shards, since only those can be split by hand.
func createStream(t *testing.T, r resources) {
	create(t, func(ctx context.Context) error {
		_, err := r.kinesis.CreateStream(ctx, &kinesis.CreateStreamInput{
			StreamName: &r.stream, ShardCount: aws.Int32(firstShards),
			StreamModeDetails: &types.StreamModeDetails{StreamMode: types.StreamModeProvisioned},
		})
		return err
	})
}

// awaitStream waits until the stream is neither being created nor resharded.
func awaitStream(t *testing.T, r resources) {
	await(t, "the stream to be active", func() bool {
		var out *kinesis.DescribeStreamSummaryOutput
		check.OK(t, persist(t.Context(), patience, func(ctx context.Context) (err error) {
			out, err = r.kinesis.DescribeStreamSummary(ctx, &kinesis.DescribeStreamSummaryInput{StreamName: &r.stream})
			return err
		}))
		return out.StreamDescriptionSummary.StreamStatus == types.StreamStatusActive
	})
}

// splitShard halves the stream's first shard, and returns its id once that is done.
func splitShard(t *testing.T, r resources) string {
	var listed *kinesis.ListShardsOutput
	check.OK(t, persist(t.Context(), patience, func(ctx context.Context) (err error) {
		listed, err = r.kinesis.ListShards(ctx, &kinesis.ListShardsInput{StreamName: &r.stream})
		return err
	}))
	shard := listed.Shards[0]
	create(t, func(ctx context.Context) error {
		_, err := r.kinesis.SplitShard(ctx, &kinesis.SplitShardInput{
			StreamName: &r.stream, ShardToSplit: shard.ShardId, NewStartingHashKey: middle(t, shard.HashKeyRange),
		})
		return err
	})
	awaitStream(t, r)
	return *shard.ShardId
}

func middle(t *testing.T, hashes *types.HashKeyRange) *string {
	var start, end big.Int
	_, err := fmt.Sscanf(*hashes.StartingHashKey+" "+*hashes.EndingHashKey, "%d %d", &start, &end)
	check.OK(t, err)
	sum := new(big.Int).Add(&start, &end)
	return aws.String(sum.Rsh(sum, 1).String())
}

// A record is known by its key and by the round of writes that it was in. Its data holds both.
type record struct {
	key   string
	round int
}

func (r record) encode() []byte { return fmt.Append(nil, r.key, " ", r.round) }

func decode(data []byte) (r record, err error) {
	_, err = fmt.Sscan(string(data), &r.key, &r.round)
	return r, err
}

// produce writes to every key until it is stopped, and then returns the records that Kinesis acknowledged.
func produce(t *testing.T, r resources) (stop func() []record) {
	ctx, cancel := context.WithCancel(t.Context())
	var written []record
	var producer sync.WaitGroup
	producer.Go(func() {
		for round := 0; pace.Sleep(ctx, putEvery); round++ {
			acknowledged, err := putRound(ctx, r, round)
			if err != nil && ctx.Err() == nil {
				t.Logf("writing to the stream: %v", err)
			}
			written = append(written, acknowledged...)
		}
	})
	t.Cleanup(producer.Wait)
	return func() []record {
		cancel()
		producer.Wait()
		return written
	}
}

// putRound writes one record for each key, because Kinesis keeps no order within a call.
// It never retries, which could write a record twice.
func putRound(ctx context.Context, r resources, round int) (acknowledged []record, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	records := make([]record, keys)
	in := &kinesis.PutRecordsInput{StreamName: &r.stream}
	for i := range records {
		records[i] = record{key: fmt.Sprint("key-", i), round: round}
		entry := types.PutRecordsRequestEntry{PartitionKey: &records[i].key, Data: records[i].encode()}
		in.Records = append(in.Records, entry)
	}
	out, err := r.kinesis.PutRecords(ctx, in, func(o *kinesis.Options) { o.RetryMaxAttempts = 1 })
	if err != nil {
		return nil, err
	}
	for i, result := range out.Records {
		if result.ErrorCode == nil {
			acknowledged = append(acknowledged, records[i])
		}
	}
	return acknowledged, nil
}
