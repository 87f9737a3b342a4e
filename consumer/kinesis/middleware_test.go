package kinesis_test

import (
	"context"
	"strings"
	"testing"
	"time"

	awskinesis "github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"
	"github.com/aws/smithy-go/middleware"

	"github.com/shardlease/shardlease/internal/testkit/fakekinesis"
)

// intercept lets a function answer the next workers' calls. It is given the input, and what would have answered.
func (r *rig) intercept(answer func(ctx context.Context, input any, next func() (any, error)) (any, error)) {
	step := middleware.InitializeMiddlewareFunc("test", func(
		ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler,
	) (out middleware.InitializeOutput, metadata middleware.Metadata, err error) {
		out.Result, err = answer(ctx, in.Parameters, func() (any, error) {
			out, metadata, err = next.HandleInitialize(ctx, in)
			return out.Result, err
		})
		return out, metadata, err
	})
	r.client = awskinesis.New(r.Client().Options(), func(o *awskinesis.Options) {
		o.APIOptions = append(o.APIOptions, func(stack *middleware.Stack) error {
			return stack.Initialize.Add(step, middleware.Before)
		})
	})
}

// Another client's output is also what an SDK would return that ignored the source's own decoding.
func TestRecordsThatAMiddlewareSuppliesAreDelivered(t *testing.T) {
	bothWays(t, 1, func(r *rig) {
		r.intercept(func(ctx context.Context, input any, next func() (any, error)) (any, error) {
			switch in := input.(type) {
			case *awskinesis.GetRecordsInput:
				return r.Client().GetRecords(ctx, in)
			case *awskinesis.SubscribeToShardInput:
				return r.Client().SubscribeToShard(ctx, in)
			}
			return next()
		})
		large := strings.Repeat("x", 100_000)
		r.put("0", 2)
		r.Put("0", fakekinesis.Aggregate("3", large))
		r.AddShard("1", "0")
		r.start()
		r.expect(time.Minute, append(numbers(1, 3), large))
	})
}

func TestMiddlewareThatAddsToAReplyLosesNoneOfIt(t *testing.T) {
	polling(t, 1, func(r *rig) {
		r.intercept(func(_ context.Context, _ any, next func() (any, error)) (any, error) {
			result, err := next()
			if out, ok := result.(*awskinesis.GetRecordsOutput); ok && out.NextShardIterator == nil {
				out.Records = append(out.Records, types.Record{SequenceNumber: new(position(3)), Data: []byte("3")})
			}
			return result, err
		})
		r.put("0", 2)
		r.AddShard("1", "0")
		r.start()
		r.expect(time.Minute, numbers(1, 3))
	})
}
