package dynamo

import (
	"context"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/shardlease/shardlease/refresher"
)

// MaxTransactionItems is DynamoDB's limit, less the write to the lease.
const MaxTransactionItems = 99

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
		_, err = call(ctx, s, "TransactWriteItems", *swap.TableName, s.client.TransactWriteItems, &dynamodb.TransactWriteItemsInput{
			TransactItems: append(slices.Clone(items), types.TransactWriteItem{Update: swap}),
		}, once)
		return err
	}
}
