package dynamo

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/aws/smithy-go"

	"github.com/shardlease/shardlease/metrics"
	"github.com/shardlease/shardlease/refresher"
)

// The SDK sets no deadline of its own.
const callTimeout = 5 * time.Second

type option = func(*dynamodb.Options)

// once turns off the SDK's retries, which after a throttle can sleep for most
// of a lease. The refresher retries writes itself, on the lease's time scale.
func once(o *dynamodb.Options) { o.RetryMaxAttempts = 1 }

// briskly keeps the SDK's retries of a read, but not its long sleeps: they
// would run into the deadline, and the throttle would be reported as a time-out.
func briskly(o *dynamodb.Options) {
	o.Retryer = retry.AddWithMaxBackoffDelay(o.Retryer, 50*time.Millisecond)
}

// call makes one API call with a deadline, counts it and sorts its error.
func call[In, Out any](
	ctx context.Context, s *Store, operation, table string,
	api func(context.Context, *In, ...option) (*Out, error), in *In, options ...option,
) (*Out, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	s.cfg.Metrics.Add(metrics.DynamoDBCalls, metrics.Labels{Operation: operation}, 1)
	out, err := api(ctx, in, append(options, briskly, s.noteDate)...)
	if err != nil {
		return nil, fmt.Errorf("%w: dynamodb:%s on table %q: %w", classify(operation, err), operation, table, err)
	}
	return out, nil
}

func classify(operation string, err error) error {
	if cancelled, ok := errors.AsType[*types.TransactionCanceledException](err); ok {
		return classifyCancellation(cancelled.CancellationReasons)
	}
	switch code(err) {
	case "ValidationException":
		if operation == transact {
			return refresher.ErrRejected
		}
	case "ConditionalCheckFailedException":
		return refresher.ErrConflict
	case "ProvisionedThroughputExceededException", "ThrottlingException", "RequestLimitExceeded", "LimitExceededException":
		return refresher.ErrThrottled
	case "ResourceNotFoundException":
		return refresher.ErrTable
	case "AccessDeniedException", "UnrecognizedClientException", "MissingAuthenticationTokenException",
		"InvalidSignatureException", "IncompleteSignatureException", "ExpiredTokenException":
		return refresher.ErrDenied
	}
	// Transaction and replication conflicts end here: they say nothing about who holds the lease.
	return refresher.ErrUnavailable
}

func code(err error) string {
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		return api.ErrorCode()
	}
	return ""
}
