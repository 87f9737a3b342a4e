package testserver

import (
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/shardlease/shardlease/internal/testkit/check"
)

const pollTable = 10 * time.Millisecond

// CreateTable returns a new table with a string partition key, and a sort key if there are two.
func CreateTable(t testing.TB, client *dynamodb.Client, keys ...string) string {
	t.Helper()
	in := &dynamodb.CreateTableInput{TableName: aws.String(Name()), BillingMode: types.BillingModePayPerRequest}
	for i, key := range keys {
		in.KeySchema = append(in.KeySchema, types.KeySchemaElement{AttributeName: &key, KeyType: []types.KeyType{types.KeyTypeHash, types.KeyTypeRange}[i]})
		in.AttributeDefinitions = append(in.AttributeDefinitions, types.AttributeDefinition{AttributeName: &key, AttributeType: types.ScalarAttributeTypeS})
	}
	_, err := client.CreateTable(t.Context(), in)
	check.OK(t, err)
	AwaitTable(t, client, *in.TableName)
	return *in.TableName
}

// AwaitTable returns once a new table can be used.
func AwaitTable(t testing.TB, client *dynamodb.Client, table string) {
	t.Helper()
	waiter := dynamodb.NewTableExistsWaiter(client, func(o *dynamodb.TableExistsWaiterOptions) { o.MinDelay, o.MaxDelay = pollTable, pollTable })
	check.OK(t, waiter.Wait(t.Context(), &dynamodb.DescribeTableInput{TableName: &table}, time.Minute))
}

// Scan returns all the items of a table.
func Scan(t testing.TB, client *dynamodb.Client, table string) (items []map[string]types.AttributeValue) {
	t.Helper()
	pages := dynamodb.NewScanPaginator(client, &dynamodb.ScanInput{TableName: &table, ConsistentRead: aws.Bool(true)})
	for pages.HasMorePages() {
		page, err := pages.NextPage(t.Context())
		check.OK(t, err)
		items = append(items, page.Items...)
	}
	return items
}

// DeleteTable returns once the table is gone.
func DeleteTable(t testing.TB, client *dynamodb.Client, table string) {
	t.Helper()
	_, err := client.DeleteTable(t.Context(), &dynamodb.DeleteTableInput{TableName: &table})
	check.OK(t, err)
	waiter := dynamodb.NewTableNotExistsWaiter(client, func(o *dynamodb.TableNotExistsWaiterOptions) { o.MinDelay, o.MaxDelay = pollTable, pollTable })
	check.OK(t, waiter.Wait(t.Context(), &dynamodb.DescribeTableInput{TableName: &table}, time.Minute))
}
