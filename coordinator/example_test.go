package coordinator_test

import (
	"context"
	"fmt"
	"log"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/refresher/memory"
)

// Any keys can be shared. Here one worker after another holds a tenant.
func Example() {
	store := &memory.Store{}
	for _, id := range []string{"first", "second"} {
		ctx, drain := context.WithCancel(context.Background())
		c, err := coordinator.New(coordinator.Config{
			Store:   store,
			Keys:    []string{"tenant-1"},
			Options: coordinator.Options{WorkerID: id},
			Handler: func(ctx context.Context, lease *coordinator.Lease) error {
				asked := lease.Asked()
				fmt.Printf("%s has %s with fence %d, after %q\n", id, lease.Key(), lease.Fence(), lease.Progress().Fields["by"])
				drain()
				select {
				case <-asked:
					return lease.Stage(func(p *coordinator.Progress) { p.Fields["by"] = id })
				case <-ctx.Done():
					return context.Cause(ctx)
				}
			},
		})
		if err != nil {
			log.Fatal(err)
		}
		if err := c.Run(ctx); err != nil {
			log.Fatal(err)
		}
	}
	// Output:
	// first has tenant-1 with fence 1, after ""
	// second has tenant-1 with fence 3, after "first"
}
