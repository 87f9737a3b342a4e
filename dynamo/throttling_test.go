package dynamo_test

import (
	"testing"
	"time"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/refresher"
)

func TestEveryShardHasItsTurnOnATableThatIsTooSmall(t *testing.T) {
	const shards, writeUnits, period = 40, 2, 45 * time.Second
	withFleet(t, shards, consumer.Options{}, func(f *fleet) {
		w := f.start("a")
		time.Sleep(time.Second)
		f.server.Provision(fleetTable, 1000, writeUnits)
		time.Sleep(2 * consumer.DefaultCheckpointEvery)

		f.writes.Store(0)
		f.server.TakeUsage(fleetTable)
		f.checkpointsMoveWithin(period)
		f.checkNothingLost()
		tried := float64(f.writes.Load()) / period.Seconds()
		given := f.server.TakeUsage(fleetTable).WriteUnits / period.Seconds()
		if tried > 2*writeUnits || given < 0.8*writeUnits {
			f.Fatalf("%.1f writes a second were tried, and %.1f given", tried, given)
		}
		check.Is(f, w.Health()[0].Err, refresher.ErrThrottled)
	})
}

func TestStoreOpensOnATableThatHasNoWriteCapacityLeft(t *testing.T) {
	withFleet(t, 0, consumer.Options{}, func(f *fleet) {
		f.server.Provision(fleetTable, 1000, 1)
		_, err := f.store().Open(f.Context())
		check.OK(f, err)
		check.Equal(f, "it was throttled", f.server.TakeUsage(fleetTable).Throttled > 0, true)
	})
}
