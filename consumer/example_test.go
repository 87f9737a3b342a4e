package consumer_test

import (
	"context"
	"fmt"
	"log"

	"github.com/shardlease/shardlease/consumer"
	source "github.com/shardlease/shardlease/consumer/memory"
	"github.com/shardlease/shardlease/refresher/memory"
)

// A handler can be tested with a store and a stream in memory.
func Example() {
	stream := source.New("orders", "shard-0")
	stream.Put("shard-0", "alice", []byte("tea"))
	stream.Put("shard-0", "bob", []byte("cake"))

	ctx, stop := context.WithCancel(context.Background())
	c, err := consumer.New(consumer.Config{
		Store:  &memory.Store{},
		Source: stream,
		Handler: func(_ context.Context, batch consumer.Batch) error {
			for _, record := range batch.Records {
				fmt.Printf("%s %s %s\n", batch.Shard.ID, record.Key, record.Data)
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
	// shard-0 alice tea
	// shard-0 bob cake
	// <nil>
}
