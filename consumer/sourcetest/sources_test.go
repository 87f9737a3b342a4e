package sourcetest_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/consumer/kinesis"
	"github.com/shardlease/shardlease/consumer/memory"
	"github.com/shardlease/shardlease/consumer/sourcetest"
	"github.com/shardlease/shardlease/internal/testkit/fakekinesis"
)

// recreatable describes whichever stream has its name now.
type recreatable struct {
	*memory.Source
	current *atomic.Pointer[memory.Source]
}

func (r recreatable) Describe(ctx context.Context) (consumer.Stream, error) {
	return r.current.Load().Describe(ctx)
}

func TestMemory(t *testing.T) {
	sourcetest.Run(t, func(t *testing.T, test func(*testing.T, sourcetest.Stream)) {
		synctest.Test(t, func(t *testing.T) {
			var current atomic.Pointer[memory.Source]
			create := func() { current.Store(memory.New("s", "0", "1")) }
			create()
			test(t, sourcetest.Stream{
				Source:   func() consumer.Source { return recreatable{current.Load(), &current} },
				Put:      func(shard string, data []byte) { current.Load().Put(shard, "", data) },
				Grow:     func() { current.Load().AddShard("2", "1") },
				Recreate: create,
			})
		})
	})
}

func TestKinesis(t *testing.T) {
	for name, fanOut := range map[string]string{"polling": "", "fan-out": "c"} {
		t.Run(name, func(t *testing.T) {
			sourcetest.Run(t, func(t *testing.T, test func(*testing.T, sourcetest.Stream)) {
				synctest.Test(t, func(t *testing.T) {
					stream := fakekinesis.New(2)
					test(t, sourcetest.Stream{
						Source: func() consumer.Source {
							return kinesis.New(stream.Client(), kinesis.Config{Stream: fakekinesis.Name, FanOut: fanOut})
						},
						Put:      stream.Put,
						Grow:     func() { stream.AddShard("2", "1") },
						Recreate: func() { stream.Recreate(2) },
						Expire:   func() { time.Sleep(fakekinesis.Retention + time.Hour) },
						Pushed:   fanOut != "",
					})
				})
			})
		})
	}
}
