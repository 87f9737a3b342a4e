package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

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
				if record.Key == "bob" {
					stop()
				}
			}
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

// Keys are handled at once, and one that fails holds up only itself.
func Example_concurrency() {
	stream := source.New("orders", "shard-0")
	stream.Put("shard-0", "alice", []byte("tea"))
	stream.Put("shard-0", "alice", []byte("milk"))
	stream.Put("shard-0", "bob", []byte("cake"))

	ctx, stop := context.WithCancel(context.Background())
	c, err := consumer.New(consumer.Config{
		Store:       &memory.Store{},
		Source:      stream,
		Concurrency: 8,
		RecordHandler: func(_ context.Context, _ *consumer.Shard, record consumer.Record) error {
			if string(record.Data) == "tea" {
				return consumer.RetryAfter(errors.New("the kettle is on"), 5*time.Second)
			}
			fmt.Printf("%s %s\n", record.Key, record.Data)
			stop()
			return nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(c.Run(ctx))
	// Output:
	// bob cake
	// <nil>
}

func ExampleTestHold() {
	handler := func(_ context.Context, batch consumer.Batch) error {
		fmt.Println("fence", batch.Shard.Fence())
		return batch.Shard.Ack(batch.Records[1:]...)
	}

	hold := &consumer.TestHold{Fence: 7}
	batch := consumer.Batch{Shard: hold.Shard("orders", "shard-0"), Records: []consumer.Record{{Key: "alice"}, {Key: "bob"}}}
	fmt.Println(handler(context.Background(), batch), hold.Acked()[0].Key)
	// Output:
	// fence 7
	// <nil> bob
}
