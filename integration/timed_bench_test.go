//go:build unix && bench

package integration

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"regexp"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/shardlease/shardlease/dynamo"
	"github.com/shardlease/shardlease/internal/bench"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
	"github.com/shardlease/shardlease/landlord"
	"github.com/shardlease/shardlease/machineid"
)

func (s *site) landlord(url string) *landlord.Landlord {
	grantor, err := landlord.New(landlord.Config{Store: storeAt(url, s.table)})
	check.OK(s, err)
	_, err = grantor.Lookup(s.Context(), "unused")
	check.Is(s, err, landlord.ErrUnknownLease)
	return grantor
}

func TestBenchLandlordRequests(t *testing.T) {
	s := newSite(t)
	var requests atomic.Int64
	grantor := s.landlord(testserver.Proxy(t, s.url, func(r testserver.Request) {
		requests.Add(1)
		r.Forward()
	}))
	var most [3]int64
	var lease *landlord.Lease
	for i := range 200 {
		for step, do := range []func() error{
			func() (err error) {
				lease, err = grantor.Acquire(t.Context(), landlord.Request{Name: fmt.Sprint(i / 2)})
				return err
			},
			func() error { return lease.Renew(t.Context(), landlord.Any) },
			func() error { return lease.Cancel(t.Context()) },
		} {
			requests.Store(0)
			check.OK(t, do())
			most[step] = max(most[step], requests.Load())
		}
	}
	bench.Row("Requests to acquire / renew / cancel, uncontended", measured, "2 / 2 / 2", fmt.Sprintf("%d / %d / %d (the most of 200)", most[0], most[1], most[2]))

	var runs []time.Duration
	for s.lock("true").exits(0); len(runs) < 50; {
		began := time.Now()
		s.lock("true").exits(0)
		runs = append(runs, time.Since(began))
	}
	bench.Row("A whole run of `lock`, uncontended", measured, "", bench.P99(runs))
}

// The holder holds for longer than a poll and then stays away, so the lock always goes to someone who was waiting.
func TestBenchLandlordHandover(t *testing.T) {
	for _, contenders := range []int{2, 32} {
		s := newSite(t)
		ctx, stop := context.WithCancel(t.Context())
		var mu sync.Mutex
		var released time.Time
		var samples []time.Duration
		var all sync.WaitGroup
		for range contenders {
			grantor := s.landlord(s.url)
			all.Go(func() {
				for {
					lease, err := grantor.Acquire(ctx, landlord.Request{Name: "x"})
					if err != nil {
						check.Is(t, err, context.Canceled)
						return
					}
					mu.Lock()
					if !released.IsZero() {
						samples = append(samples, time.Since(released))
					}
					if len(samples) >= 200 {
						stop()
					}
					time.Sleep(200*time.Millisecond + rand.N(100*time.Millisecond))
					released = time.Now()
					mu.Unlock()
					check.OK(t, lease.Cancel(t.Context()))
					time.Sleep(180 * time.Millisecond)
				}
			})
		}
		all.Wait()
		stop()
		bench.Row(fmt.Sprintf("From a release until a waiter has the lock, %d contenders", contenders), measured, "p99 250 ms", bench.P99(samples))
	}
}

func TestBenchLandlordManyLeases(t *testing.T) {
	s := newSite(t)
	grantor, leases := s.landlord(s.url), landlord.Map{}
	for i := range 5000 {
		lease, err := grantor.TryAcquire(t.Context(), landlord.Request{Name: fmt.Sprint(i), Duration: time.Hour})
		check.OK(t, err)
		leases[lease] = time.Hour
	}
	timed := func(do func(context.Context) error) string {
		began := time.Now()
		check.OK(t, do(t.Context()))
		return bench.Seconds(time.Since(began))
	}
	list := func(ctx context.Context) error {
		_, err := grantor.List(ctx)
		return err
	}
	bench.Row("Renewing / listing / cancelling 5,000 leases", measured, "", timed(leases.Renew)+" / "+timed(list)+" / "+timed(leases.Cancel))
}

func TestBenchMachineIDTimestamps(t *testing.T) {
	s := newSite(t)
	lease, err := machineid.Acquire(t.Context(), machineid.Config{Store: storeAt(s.url, s.table)})
	check.OK(t, err)
	const calls = 30_000_000
	began := time.Now()
	for i := 0; i < calls && err == nil; i++ {
		_, err = lease.Now(t.Context())
	}
	bench.Row("One timestamp, reservations included", measured, "", fmt.Sprint(time.Since(began)/calls))
	check.OK(t, errors.Join(err, lease.Release(t.Context())))
}

// Every write counts, failed ones too, from opening the store to the first timestamp.
func TestBenchMachineIDs(t *testing.T) {
	const instances = 500
	writing := regexp.MustCompile(`(Put|Update|Delete)Item$`)
	for _, ids := range []int{1024, instances} {
		s := newSite(t)
		var writes, reads atomic.Int64
		// Each instance has a client of its own. A proxy would be slower than the emulator.
		newStore := func() *dynamo.Store {
			cfg, client := testserver.Config(s.url), awshttp.NewBuildableClient()
			cfg.HTTPClient = smithyhttp.ClientDoFunc(func(r *http.Request) (*http.Response, error) {
				if writing.MatchString(r.Header.Get("X-Amz-Target")) {
					writes.Add(1)
				} else {
					reads.Add(1)
				}
				return client.Do(r)
			})
			return dynamo.New(dynamodb.NewFromConfig(cfg), dynamo.Config{Table: s.table})
		}
		leases, began := make([]*machineid.Lease, instances), time.Now()
		var crowd sync.WaitGroup
		for i := range leases {
			crowd.Go(func() {
				lease, err := machineid.Acquire(t.Context(), machineid.Config{Store: newStore(), IDs: ids})
				check.OK(t, err)
				leases[i] = lease
				_, err = lease.Now(t.Context())
				check.OK(t, err)
			})
		}
		if crowd.Wait(); t.Failed() {
			return
		}
		took, wrote, read := time.Since(began), float64(writes.Load()), float64(reads.Load())
		distinct := map[int]bool{}
		for _, lease := range leases {
			distinct[lease.ID()] = true
			check.OK(t, lease.Release(t.Context()))
		}
		bench.Row(fmt.Sprintf("Writes each when 500 instances start together on %d ids", ids), measured, "5",
			fmt.Sprintf("%.1f, and %.0f other requests (%d distinct ids in %s)", wrote/instances, read/instances, len(distinct), bench.Seconds(took)))
	}
}
