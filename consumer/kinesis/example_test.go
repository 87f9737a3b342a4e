package kinesis_test

import (
	"context"
	"fmt"
	"log"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/consumer/kinesis"
	"github.com/shardlease/shardlease/internal/testkit/fakekinesis"
	"github.com/shardlease/shardlease/refresher/memory"
)

// The records of a KPL aggregate arrive one by one.
func Example() {
	service := fakekinesis.New(1)
	service.Put("0", fakekinesis.Aggregate("tea", "cake"))
	client := service.Client() // in a program, the SDK's kinesis.NewFromConfig

	ctx, stop := context.WithCancel(context.Background())
	c, err := consumer.New(consumer.Config{
		Store:  &memory.Store{},
		Source: kinesis.New(client, kinesis.Config{Stream: "s"}),
		Handler: func(_ context.Context, batch consumer.Batch) error {
			for _, record := range batch.Records {
				fmt.Printf("%d %s\n", record.SubSequence, record.Data)
			}
			stop()
			return nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(c.Run(ctx))
	// Output:
	// 0 tea
	// 1 cake
	// <nil>
}
