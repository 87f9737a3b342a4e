package dynamo

import (
	"context"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/shardlease/shardlease/refresher"
)

// MaxTransactionItems is DynamoDB's limit, less the write to the lease.
const MaxTransactionItems = 99

const transact = "TransactWriteItems"

// Transaction returns the items as a transaction for a handler to commit
// together with its checkpoint. They may be on any table of the same account
// and region. The write to the lease goes last, so the cancellation reasons of
// a failure line up with the items.
func (s *Store) Transaction(items ...types.TransactWriteItem) refresher.Transaction {
	return func(ctx context.Context, space refresher.Space, old, next refresher.Lease) error {
		if len(items) > MaxTransactionItems {
			return fmt.Errorf("%w transaction: it has %d items and the limit is %d", refresher.ErrInvalid, len(items), MaxTransactionItems)
		}
		swap, err := s.swap(space, old, next)
		if err != nil {
			return err
		}
		_, err = call(ctx, s, transact, *swap.TableName, s.client.TransactWriteItems, &dynamodb.TransactWriteItemsInput{
			TransactItems: append(slices.Clone(items), types.TransactWriteItem{Update: swap}),
		}, once)
		return err
	}
}

// classifyCancellation sorts a cancelled transaction by its reasons, of which the
// last is the lease's. It is the caller's fault only if nothing else stood in its way.
func classifyCancellation(reasons []types.CancellationReason) error {
	class := refresher.ErrUnavailable
	for i, reason := range reasons {
		switch aws.ToString(reason.Code) {
		case "ThrottlingError", "ProvisionedThroughputExceeded":
			return refresher.ErrThrottled
		case "TransactionConflict":
			return refresher.ErrUnavailable
		case "ConditionalCheckFailed", "ValidationError", "ItemCollectionSizeLimitExceeded":
			if i == len(reasons)-1 {
				return refresher.ErrUnavailable
			}
			class = refresher.ErrRejected
		}
	}
	return class
}
