package account

import (
	"context"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/shardlease/shardlease/dynamo"
	"github.com/shardlease/shardlease/internal/layout"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/refresher"
)

// patience is how long any one step may take. Creating a table or splitting a shard takes the services a while.
const patience = 5 * time.Minute

// runSuite creates the resources and runs the tests. Those that share no table run side by side.
func runSuite(t *testing.T, r resources) {
	createStream(t, r)
	createKCLTable(t, r)

	t.Run("native store", func(t *testing.T) {
		t.Parallel()
		testStore(t, r, r.nativeTable)
	})
	t.Run("KCL store", func(t *testing.T) {
		t.Parallel()
		awaitTable(t, r, r.kclTable)
		testStore(t, r, r.kclTable)
	})
	t.Run("workers", func(t *testing.T) {
		t.Parallel()
		t.Run("transaction", func(t *testing.T) { testTransaction(t, r) })
		t.Run("fleet", func(t *testing.T) { testFleets(t, r) })
	})
}

// createKCLTable stands in for KCL. The library creates the other tables itself, as it does for users.
func createKCLTable(t *testing.T, r resources) {
	key := aws.String(layout.AttrKey)
	definition := types.AttributeDefinition{AttributeName: key, AttributeType: types.ScalarAttributeTypeS}
	create(t, func(ctx context.Context) error {
		_, err := r.dynamo.CreateTable(ctx, &dynamodb.CreateTableInput{
			TableName:            &r.kclTable,
			BillingMode:          types.BillingModePayPerRequest,
			KeySchema:            []types.KeySchemaElement{{AttributeName: key, KeyType: types.KeyTypeHash}},
			AttributeDefinitions: []types.AttributeDefinition{definition},
		})
		return err
	})
}

// create makes a call that starts something, and takes "in use" to mean that an attempt whose reply was lost did so.
func create(t *testing.T, call func(context.Context) error) {
	t.Helper()
	check.OK(t, persist(t.Context(), time.Minute, func(ctx context.Context) error {
		err := call(ctx)
		if code(err) == "ResourceInUseException" {
			return nil
		}
		return err
	}))
}

// awaitTable waits until DescribeTable knows a new table. Until then the library would create it, with the native layout.
func awaitTable(t *testing.T, r resources, table string) {
	await(t, "table "+table, func() bool {
		err := persist(t.Context(), patience, r.table(table).describe)
		if code(err) == notFound {
			return false
		}
		check.OK(t, err)
		return true
	})
}

// openStore returns a store on a table, once that and its roster table are ready.
func openStore(t *testing.T, r resources, table string) *dynamo.Store {
	store := dynamo.New(r.dynamo, dynamo.Config{Table: table})
	traits, err := store.Open(t.Context(), refresher.Leases, refresher.Roster)
	check.OK(t, err)
	check.Equal(t, "the table has KCL's layout", traits.KCL, table == r.kclTable)
	return store
}

// await polls no faster than the services' limits on describing things allow.
func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for !done() {
		if !pace.Sleep(ctx, 500*time.Millisecond) {
			t.Fatalf("waited %v for %s", patience, what)
		}
	}
}
