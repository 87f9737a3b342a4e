package dynamo_test

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptest"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/dynamo"
	"github.com/shardlease/shardlease/internal/testkit/fakedynamo"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
	"github.com/shardlease/shardlease/refresher"
)

// A worker creates the table if it is missing. A reader never does.
func Example() {
	emulator := httptest.NewServer(fakedynamo.InMemory())
	defer emulator.Close()
	client := testserver.DynamoDBClient(emulator.URL) // in a program, dynamodb.NewFromConfig

	ctx, stop := context.WithCancel(context.Background())
	_, err := coordinator.ReadStatus(ctx, dynamo.New(client, dynamo.Config{Table: "leases", ReadOnly: true}), "")
	fmt.Println("missing:", errors.Is(err, refresher.ErrTable))

	c, err := coordinator.New(coordinator.Config{
		Store: dynamo.New(client, dynamo.Config{Table: "leases"}),
		Keys:  []string{"tenant-1"},
		Handler: func(ctx context.Context, lease *coordinator.Lease) error {
			fmt.Println("holding", lease.Key())
			stop()
			<-ctx.Done()
			return nil
		},
	})
	if err == nil {
		err = c.Run(ctx)
	}
	fmt.Println(err)
	// Output:
	// missing: true
	// holding tenant-1
	// <nil>
}
