//go:build bench

package bench

import (
	"context"
	"fmt"
	random "math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/consumer/kinesis"
	"github.com/shardlease/shardlease/internal/testkit/consumers"
	"github.com/shardlease/shardlease/internal/testkit/fakekinesis"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/refresher"
)

// A history is a stream of four open shards, which were merged in pairs and split again many times.
type history struct {
	*consumers.Rig
	stream   *fakekinesis.Stream
	open     []string
	named    int
	meter    Meter
	listings atomic.Int64              // of the leases
	finished atomic.Pointer[time.Time] // when a shard was last found to have ended
	arrivals chan struct{}
}

// withHistory runs measure on a stream with at least this many closed shards. A call to the store takes 5 to 10 ms.
func withHistory(t *testing.T, closed int, measure func(*history)) {
	synctest.Test(t, func(t *testing.T) {
		h := &history{Rig: consumers.NewRig(t), stream: fakekinesis.New(4), open: []string{"0", "1", "2", "3"}}
		h.stream.SetRetention(365 * 24 * time.Hour)
		for h.named < closed {
			h.reshard()
			time.Sleep(time.Minute)
		}
		h.arrivals = make(chan struct{}, 100)
		h.Config.LeaseDuration = 0
		h.Config.Handler = func(context.Context, consumer.Batch) error {
			h.arrivals <- struct{}{}
			return nil
		}
		h.Hook = func(_ context.Context, c faulty.Call) error {
			if c.Next.Finished() {
				h.finished.Store(new(time.Now()))
			}
			time.Sleep(5*time.Millisecond + random.N(5*time.Millisecond))
			err := c.Send()
			h.meter.Record(c, err)
			if c.Op == faulty.List && c.Space.Kind == refresher.Leases {
				h.listings.Add(1)
			}
			return err
		}
		measure(h)
	})
}

func (h *history) name() string {
	h.named++
	return fmt.Sprintf("shardId-%012d", h.named)
}

func (h *history) reshard() {
	for pair := range slices.Chunk(h.open, 2) {
		merged := h.name()
		h.stream.AddShard(merged, pair[0], pair[1])
		pair[0], pair[1] = h.name(), h.name()
		h.stream.Split(merged, pair[0], pair[1])
	}
}

func (h *history) start(workers int) {
	for range workers {
		h.Start(kinesis.New(h.stream.Client(), kinesis.Config{Stream: fakekinesis.Name}))
	}
}

// await returns how long it takes until a record on each of these shards has been handled.
func (h *history) await(shards ...string) time.Duration {
	start := time.Now()
	for _, shard := range shards {
		h.stream.Put(shard, []byte("x"))
	}
	for range shards {
		<-h.arrivals
	}
	return time.Since(start)
}

func (h *history) calls() int {
	return h.stream.Calls("ListShards") + h.stream.Calls("GetShardIterator") + h.stream.Calls("GetRecords")
}

func TestStartAtLatestAfterALongHistory(t *testing.T) {
	for _, closed := range []int{5000, 50_000} {
		withHistory(t, closed, func(h *history) {
			h.Config.From = consumer.Latest()
			h.start(1)
			first := h.await(h.open...)
			time.Sleep(time.Minute)
			Row(fmt.Sprintf("From the latest, %d closed shards", closed), "simulated", "3 s, 500",
				fmt.Sprintf("first records in %.2f s; %.0f read units in the first minute", first.Seconds(), h.meter.Take().Reads))
		})
	}
}

func TestReadALongHistory(t *testing.T) {
	for _, workers := range []int{1, 3} {
		for _, closed := range []int{500, 5000, 50_000} {
			withHistory(t, closed, func(h *history) {
				h.start(workers)
				took := h.await(h.open...)
				bill, each := h.meter.Take(), float64(h.named)
				Row(fmt.Sprintf("From the oldest, %d closed shards, %d workers", closed, workers), "simulated", "no growth",
					fmt.Sprintf("for each shard %.1f ms, %.2f Kinesis calls, %.1f read and %.1f write units; %d listings",
						float64(took.Milliseconds())/each, float64(h.calls())/each, bill.Reads/each, bill.Writes/each, h.listings.Load()))
			})
		}
	}
}

func TestFromAParentsEndToItsChild(t *testing.T) {
	withHistory(t, 5000, func(h *history) {
		h.start(3)
		h.await(h.open...)
		var waits, gaps []time.Duration
		var listings int64
		for i := range 40 {
			time.Sleep(time.Minute + random.N(time.Minute))
			parent, before := h.open[i%4], h.listings.Load()
			h.open[i%4] = h.name()
			h.stream.Split(parent, h.open[i%4], h.name())
			waits = append(waits, h.await(h.open[i%4]))
			gaps = append(gaps, time.Since(*h.finished.Load()))
			listings += h.listings.Load() - before
		}
		Row("From a parent's end to its child's first record", "simulated", "1 s", P99(gaps))
		Row("From the split of an idle shard to its child's first record", "simulated", "1 s",
			fmt.Sprintf("%s; %d listings meanwhile", P99(waits), listings))
	})
}
