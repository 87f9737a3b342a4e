package account

import (
	"errors"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/shardlease/shardlease/internal/layout"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/refresher"
)

// testTransaction checks that a handler's write and its checkpoint land together or not at all.
// The handler's row is in the lease table, which saves creating another.
func testTransaction(t *testing.T, r resources) {
	ctx, store := t.Context(), openStore(t, r, r.fleetTable)
	space := refresher.Space{Kind: refresher.Leases, Group: "transaction"}
	key := layout.Item{layout.AttrSpace: layout.Text("handler"), layout.AttrKey: layout.Text("total")}
	setTotal := func(total string) types.TransactWriteItem {
		return types.TransactWriteItem{Update: &types.Update{
			TableName: &r.fleetTable, Key: key, UpdateExpression: aws.String("SET amount = :total"),
			ExpressionAttributeValues: layout.Item{":total": layout.Text(total)},
		}}
	}
	lease := func(counter int64, position string) refresher.Lease {
		lease := refresher.Lease{Key: "shard", Owner: "worker", Counter: counter}
		lease.Checkpoint.Position = position
		return lease
	}
	checkStored := func(total, position string) {
		t.Helper()
		row, err := r.dynamo.GetItem(ctx, &dynamodb.GetItemInput{
			TableName: &r.fleetTable, Key: key, ConsistentRead: aws.Bool(true),
		})
		check.OK(t, err)
		check.Equal(t, "the handler's total", row.Item["amount"], layout.Text(total))
		stored, err := store.Get(ctx, space, "shard")
		check.OK(t, err)
		check.Equal(t, "the checkpoint", stored.Checkpoint.Position, position)
	}
	first, second, third := lease(1, "10"), lease(2, "20"), lease(3, "30")
	check.OK(t, store.Create(ctx, space, first))

	check.OK(t, store.Transaction(setTotal("committed"))(ctx, space, first, second))
	checkStored("committed", "20")

	err := store.Transaction(setTotal("from an earlier holder"))(ctx, space, first, third)
	check.Equal(t, "the reasons when the lease has changed", reasons(t, err), []string{"None", "ConditionalCheckFailed"})
	checkStored("committed", "20")

	conditional := setTotal("against the handler's condition")
	conditional.Update.ConditionExpression = aws.String("attribute_not_exists(amount)")
	err = store.Transaction(conditional)(ctx, space, second, third)
	check.Is(t, err, refresher.ErrRejected)
	check.Equal(t, "the reasons when the condition fails", reasons(t, err), []string{"ConditionalCheckFailed", "None"})
	checkStored("committed", "20")
}

func reasons(t *testing.T, err error) (codes []string) {
	t.Helper()
	cancelled, ok := errors.AsType[*types.TransactionCanceledException](err)
	if !ok {
		t.Fatalf("got error %v, want a cancelled transaction", err)
	}
	for _, reason := range cancelled.CancellationReasons {
		codes = append(codes, aws.ToString(reason.Code))
	}
	return codes
}
