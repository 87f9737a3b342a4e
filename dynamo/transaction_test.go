package dynamo_test

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
	"github.com/shardlease/shardlease/refresher"
)

func TestTransactionIsRejectedOnlyForTheCallersOwnItems(t *testing.T) {
	// An answer is an exception, or the cancellation reasons of two items and the lease.
	for answer, want := range map[string]error{
		"None ConditionalCheckFailed None":                   refresher.ErrRejected,
		"ValidationError None None":                          refresher.ErrRejected,
		"ItemCollectionSizeLimitExceeded None None":          refresher.ErrRejected,
		"ValidationException":                                refresher.ErrRejected,
		"ThrottlingError None None":                          refresher.ErrThrottled,
		"None None ProvisionedThroughputExceeded":            refresher.ErrThrottled,
		"ConditionalCheckFailed ThrottlingError None":        refresher.ErrThrottled,
		"None TransactionConflict None":                      refresher.ErrUnavailable,
		"None None ConditionalCheckFailed":                   refresher.ErrUnavailable,
		"ConditionalCheckFailed None ConditionalCheckFailed": refresher.ErrUnavailable,
		"TransactionInProgressException":                     refresher.ErrUnavailable,
		"InternalServerError":                                refresher.ErrUnavailable,
	} {
		synctest.Test(t, func(t *testing.T) {
			store := opened(t, func(string, string) (int, string) {
				if !strings.Contains(answer, " ") {
					return testserver.Fault(answer)
				}
				reasons := `{"Code":"` + strings.ReplaceAll(answer, " ", `"},{"Code":"`) + `"}`
				return 400, `{"__type":"TransactionCanceledException","CancellationReasons":[` + reasons + `]}`
			})
			lease := refresher.Lease{Key: "k"}
			err := store.Transaction(make([]types.TransactWriteItem, 2)...)(t.Context(), leases, lease, lease)
			for _, class := range []error{refresher.ErrRejected, refresher.ErrThrottled, refresher.ErrUnavailable} {
				check.Equal(t, answer+" is "+class.Error(), errors.Is(err, class), errors.Is(want, class))
			}
		})
	}
}
