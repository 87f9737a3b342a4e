package dynamo_test

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"go.uber.org/zap"

	"github.com/shardlease/shardlease/consumer"
	source "github.com/shardlease/shardlease/consumer/memory"
	"github.com/shardlease/shardlease/dynamo"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/fakedynamo"
	"github.com/shardlease/shardlease/internal/testkit/fakenet"
	"github.com/shardlease/shardlease/metrics"
	"github.com/shardlease/shardlease/refresher"
)

const fleetTable = "leases"

// A fleet is whole consumers on fake time, with the SDK's default client. Every shard gets a record each second.
type fleet struct {
	*testing.T
	options consumer.Options
	server  *fakedynamo.Server
	network *fakenet.Network
	stream  *source.Source
	shards  []string
	// direct is a store that the network's faults do not reach.
	direct *dynamo.Store

	metrics  metrics.Memory
	writes   atomic.Int64 // requests from the workers
	repeated atomic.Int64 // records

	mu      sync.Mutex
	handled map[string]bool
}

func withFleet(t *testing.T, shards int, options consumer.Options, test func(*fleet)) {
	withFleetOn(t, fakenet.HTTP1, shards, options, test)
}

func withFleetOn(t *testing.T, protocol fakenet.Protocol, shards int, options consumer.Options, test func(*fleet)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fleet{T: t, options: options, server: fakedynamo.InMemory(), handled: map[string]bool{}}
		f.options.Logger, f.options.Metrics = zap.NewNop(), &f.metrics
		f.network = fakenet.New(t, protocol, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if strings.HasSuffix(r.Header.Get("X-Amz-Target"), "UpdateItem") {
				f.writes.Add(1)
			}
			f.server.ServeHTTP(w, r)
		}))
		// Calls that take time need a connection each, as real ones do.
		f.network.SetDelay(func() time.Duration { return 5 * time.Millisecond })
		f.direct = open(t, dynamodb.NewFromConfig(fakenet.New(t, fakenet.HTTP1, f.server).Config()), dynamo.Config{Table: fleetTable})
		for n := range shards {
			f.shards = append(f.shards, strconv.Itoa(n))
		}
		f.stream = source.New("s", f.shards...)
		go func() {
			for pace.Sleep(t.Context(), time.Second) {
				for _, shard := range f.shards {
					f.stream.Put(shard, "", nil)
				}
			}
		}()
		test(f)
	})
}

func (f *fleet) store() *dynamo.Store {
	return dynamo.New(dynamodb.NewFromConfig(f.network.Config()), dynamo.Config{Table: fleetTable})
}

// start runs a worker until the test ends.
func (f *fleet) start(id string) *consumer.Consumer {
	cfg := consumer.Config{Store: f.store(), Source: f.stream, Options: f.options, Handler: f.handle}
	cfg.WorkerID = id
	c, err := consumer.New(cfg)
	check.OK(f, err)
	result := make(chan error, 1)
	go func() { result <- c.Run(f.Context()) }()
	f.Cleanup(func() { check.OK(f, <-result) })
	return c
}

func (f *fleet) handle(_ context.Context, batch consumer.Batch) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, record := range batch.Records {
		id := fmt.Sprint(batch.Shard.ID, "/", record.Position)
		if f.handled[id] {
			f.repeated.Add(1)
		}
		f.handled[id] = true
	}
	return nil
}

func (f *fleet) rows() []refresher.Lease {
	space := refresher.Space{Kind: refresher.Leases, Group: "default"}
	listing, err := refresher.New(f.direct, space, time.Second).List(f.Context(), refresher.Consistent)
	check.OK(f, err)
	return listing.Leases
}

// awaitShares returns once so many workers have equal shares of all the shards.
func (f *fleet) awaitShares(workers int, patience time.Duration) {
	f.Helper()
	for start := time.Now(); ; time.Sleep(patience / 20) {
		counts, even := map[string]int{}, 0
		for _, row := range f.rows() {
			counts[row.Owner]++
		}
		for owner, count := range counts {
			if owner != "" && count == len(f.shards)/workers {
				even++
			}
		}
		if even == workers {
			return
		}
		if time.Since(start) > patience {
			f.Fatalf("after %v the shares are %v", patience, counts)
		}
	}
}

// checkpointsMoveWithin waits so long, and fails unless every shard's checkpoint has moved meanwhile.
func (f *fleet) checkpointsMoveWithin(period time.Duration) {
	f.Helper()
	before := f.rows()
	time.Sleep(period)
	for i, row := range f.rows() {
		if row.Checkpoint.Position == before[i].Checkpoint.Position {
			f.Fatalf("the checkpoint of %s has stayed at %s for %v", row.Key, row.Checkpoint.Position, period)
		}
	}
}

func (f *fleet) checkNothingLost() {
	f.Helper()
	check.Equal(f, "leases lost", f.metrics.Value(metrics.LeasesLost, metrics.Labels{Group: "default"}), 0)
	check.Equal(f, "records repeated", f.repeated.Load(), 0)
}
