package dynamo_test

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"go.uber.org/zap"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/dynamo"
	"github.com/shardlease/shardlease/internal/batch"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/fakenet"
	"github.com/shardlease/shardlease/landlord"
	"github.com/shardlease/shardlease/machineid"
	"github.com/shardlease/shardlease/refresher"
	"github.com/shardlease/shardlease/renewer"
)

const defaultDuration = 10 * time.Second

func TestNoLeaseIsLostWhenEveryConnectionFallsSilent(t *testing.T) {
	for name, options := range map[string]consumer.Options{
		"per worker":  {LeaseDuration: defaultDuration},
		"short lease": {LeaseDuration: 3 * time.Second, Renewal: renewer.PerLease},
	} {
		t.Run(name, func(t *testing.T) {
			withFleet(t, 32, options, func(f *fleet) {
				w := f.start("a")
				time.Sleep(time.Second + rand.N(options.LeaseDuration/3))
				f.network.Silence()
				f.checkpointsMoveWithin(consumer.DefaultCheckpointEvery)
				f.checkNothingLost()
				check.Equal(f, "problems", w.Health(), nil)
			})
		})
	}
}

func TestRequestIsRepeatedOnANewConnection(t *testing.T) {
	withFleet(t, 0, consumer.Options{}, func(f *fleet) {
		store := open(f.T, dynamodb.NewFromConfig(f.network.Config()), dynamo.Config{Table: fleetTable})
		rows := refresher.New(store, leases, 600*time.Millisecond)
		row, err := rows.Create(f.Context(), refresher.Lease{Key: "k", Owner: "a"})
		check.OK(f, err)
		get := func(int) error {
			_, err := rows.Get(f.Context(), "k")
			return err
		}
		for _, call := range []func() error{func() error { return get(0) }, func() error { return row.Renew(f.Context()) }} {
			check.OK(f, batch.Each(make([]int, 16), get)) // which leaves as many connections open
			f.network.Silence()
			start := time.Now()
			check.OK(f, call())
			check.Equal(f, "time taken", time.Since(start).Round(100*time.Millisecond), 100*time.Millisecond)
		}
	})
}

// A proxy may speak HTTP/2. All calls then share a connection, which is never idle.
func TestNoLeaseIsLostWhenASharedConnectionFallsSilent(t *testing.T) {
	withFleetOn(t, fakenet.HTTP2, 2, consumer.Options{}, func(f *fleet) {
		f.start("a")
		time.Sleep(3 * time.Second) // until just before a renewal
		f.network.Silence()
		f.checkpointsMoveWithin(defaultDuration)
		f.checkNothingLost()
	})
}

func TestGroupStartsRunsAndHandsOverWhenEveryReplyIsLate(t *testing.T) {
	withFleet(t, 2, consumer.Options{}, func(f *fleet) {
		f.network.SetDelay(func() time.Duration { return 4 * time.Second })
		f.start("a")
		f.awaitShares(1, 20*defaultDuration)
		f.network.SetDelay(func() time.Duration { return time.Second/2 + rand.N(3500*time.Millisecond) })
		f.start("b")
		f.awaitShares(2, 20*defaultDuration)
		f.checkpointsMoveWithin(3 * defaultDuration)
		f.checkNothingLost()
	})
}

func TestTimedLeasesAndMachineIDsOutlastLateRepliesAndSilence(t *testing.T) {
	for _, d := range []time.Duration{time.Second, 30 * time.Second} {
		withFleet(t, 0, consumer.Options{}, func(f *fleet) {
			f.network.SetDelay(func() time.Duration { return d * 4 / 10 })
			store := f.store()
			id, err := machineid.Acquire(f.Context(), machineid.Config{Store: store, LeaseDuration: d, Logger: zap.NewNop()})
			check.OK(f, err)
			grantor, err := landlord.New(landlord.Config{Store: store, Logger: zap.NewNop()})
			check.OK(f, err)
			lease, err := grantor.TryAcquire(f.Context(), landlord.Request{Name: "a", Duration: d})
			check.OK(f, err)
			var manager landlord.Manager
			defer manager.Close()
			manager.RenewFor(lease, landlord.Forever)
			time.Sleep(2 * d)

			f.network.SetDelay(func() time.Duration { return d / 1000 })
			time.Sleep(d)
			// This leaves many connections open.
			check.OK(f, batch.Each(make([]int, 16), func(int) error {
				_, err := grantor.Lookup(f.Context(), "a")
				return err
			}))
			f.network.Silence()
			time.Sleep(2 * d)
			check.OK(f, lease.Err())
			check.OK(f, id.Err())
			check.OK(f, id.Release(f.Context()))
		})
	}
}

func TestPageOnASlowLinkIsReadOnce(t *testing.T) {
	withFleet(t, 0, consumer.Options{}, func(f *fleet) {
		row := refresher.Lease{Key: "k"}
		row.Fields = map[string]string{"f": strings.Repeat("x", 60<<10)}
		check.OK(f, f.direct.Create(f.Context(), roster, row))
		store := open(f.T, dynamodb.NewFromConfig(f.network.Config()), dynamo.Config{Table: fleetTable})
		f.network.SetRate(8 * 20 << 10)
		start := time.Now()
		_, err := store.List(f.Context(), roster, refresher.Consistent)
		check.OK(f, err)
		check.Equal(f, "time taken", time.Since(start).Round(time.Second), 3*time.Second)
	})
}
