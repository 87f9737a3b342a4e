package directory_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shardlease/shardlease/consumer"
	source "github.com/shardlease/shardlease/consumer/memory"
	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/directory"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/refresher"
	"github.com/shardlease/shardlease/refresher/memory"
)

// shardHolder checks that a lookup and a view both find the worker, or with "" none.
func shardHolder(t *testing.T, store refresher.Store, stream, shard, want string) {
	t.Helper()
	dir, err := directory.New(store, "")
	check.OK(t, err)
	holder, err := dir.ShardHolder(t.Context(), stream, shard)
	if want == "" {
		check.Is(t, err, directory.ErrNoHolder)
	}
	check.Equal(t, "holder", holder.ID, want)
	for view, err := range dir.Watch(t.Context()) {
		check.OK(t, err)
		holder, _ = view.ShardHolder(stream, shard)
		check.Equal(t, "holder in the view", holder.ID, want)
		break
	}
}

func TestShardsAreFoundWhateverTheirStreamIsCalled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, streams := &memory.Store{}, []string{"a", "a/b é%", "1:a:1:"}
		for _, stream := range streams {
			c, err := consumer.New(consumer.Config{
				Store: store, Source: source.New(stream, "b/0"), Options: coordinator.Options{WorkerID: stream},
				Handler: func(context.Context, consumer.Batch) error { return nil },
			})
			check.OK(t, err)
			stopped := make(chan error)
			go func() { stopped <- c.Run(t.Context()) }()
			t.Cleanup(func() { check.OK(t, <-stopped) })
		}
		time.Sleep(d)
		for _, stream := range streams {
			shardHolder(t, store, stream, "b/0", stream)
		}
		shardHolder(t, store, "other", "b/0", "")
	})
}

// onlyKCL is a table that only KCL has used, so has no roster beside it.
type onlyKCL struct{ memory.Store }

func (*onlyKCL) Open(_ context.Context, kinds ...refresher.Kind) (refresher.Traits, error) {
	if kinds[0] != refresher.Leases {
		return refresher.Traits{}, refresher.ErrTable
	}
	return refresher.Traits{KCL: true}, nil
}

func TestShardsAreFoundInKCLTables(t *testing.T) {
	table := func(ownerByPrefix map[string]string) refresher.Store {
		store := &onlyKCL{}
		for prefix, owner := range ownerByPrefix {
			lease := refresher.Lease{Key: prefix + "shardId-0", PrefixLen: len(prefix), Owner: owner}
			check.OK(t, store.Create(t.Context(), refresher.Space{Kind: refresher.Leases, Group: "default"}, lease))
		}
		return store
	}
	single := table(map[string]string{"": "java"})
	shardHolder(t, single, "orders", "shardId-0", "java")
	shardHolder(t, single, "orders", "shardId-1", "")
	multi := table(map[string]string{"1:orders:1:": "", "1:orders:2:": "java", "1:orders:3:": "", "1:other:1:": "another"})
	shardHolder(t, multi, "orders", "shardId-0", "java")
	shardHolder(t, multi, "missing", "shardId-0", "")
}
