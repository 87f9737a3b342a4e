package dynamo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/shardlease/shardlease/internal/expiry"
	"github.com/shardlease/shardlease/internal/overlap"
	"github.com/shardlease/shardlease/metrics"
	"github.com/shardlease/shardlease/refresher"
)

// The SDK sets no deadline of its own. Most callers set an earlier one.
const callTimeout = expiry.MaxCallTimeout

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
	out, err := api(ctx, in, append(options, briskly, func(o *dynamodb.Options) {
		o.Region, o.HTTPClient = s.region(table), smithyhttp.ClientDoFunc(s.exchange)
	})...)
	if err != nil {
		return nil, fmt.Errorf("%w: dynamodb:%s on table %q: %w", classify(operation, err), operation, table, err)
	}
	return out, nil
}

// read is [call] for a request that changes nothing, so can be sent again while it is unanswered.
// The refresher does the same for writes, since it alone can tell which of them has landed.
func read[In, Out any](
	ctx context.Context, s *Store, operation, table string,
	api func(context.Context, *In, ...option) (*Out, error), in *In,
) (*Out, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	deadline, _ := ctx.Deadline()
	return overlap.Do(ctx, time.Until(deadline), func(ctx context.Context) (*Out, error) {
		return call(ctx, s, operation, table, api, in)
	})
}

// exchange makes an HTTP request on the store's own connections.
func (s *Store) exchange(request *http.Request) (*http.Response, error) {
	// The connection of the earlier request may be dead, and then so may all that are as old.
	// An HTTP/2 connection is still in use by that request, so only Close keeps later ones off it.
	if overlap.IsRepeat(request.Context()) {
		s.connections.CloseIdleConnections()
		request.Close = true
	}
	reply, err := s.connections.Do(request)
	if err != nil {
		return nil, err
	}
	if reply.StatusCode == http.StatusOK {
		overlap.Answering(request.Context())
	}
	s.noteDate(reply)
	return reply, nil
}

// region returns the region in a table's ARN. A table that is given by name is
// beside the lease table, and if that is given by name too, in the client's region.
func (s *Store) region(table string) string {
	return cmp.Or(regionOf(table), regionOf(s.cfg.Table), s.clientRegion)
}

// regionOf returns "" for a name.
func regionOf(table string) string {
	parsed, _ := arn.Parse(table) // it is empty after an error
	return parsed.Region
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
