//go:build unix && bench

package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/dynamo"
	"github.com/shardlease/shardlease/internal/bench"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
)

const measured = "measured"

// A timed cluster is four workers on 64 shards, each given a record every 100 ms.
type timed struct {
	*cluster
	flags   []string
	live    []*process
	started int

	releasing sync.Mutex
	releases  []release
	resumes   []release // the first answered read of each new holder
}

var releasing = regexp.MustCompile(`REMOVE [^"]*#leaseOwner`)

type release struct {
	shard string
	at    time.Time
}

func newTimed(t *testing.T, flags ...string) *timed {
	c := &timed{cluster: newCluster(t, 64), flags: flags}
	var iterators sync.Map
	c.kinesisURL = testserver.Proxy(t, c.kinesisURL, func(r testserver.Request) {
		var call struct{ ShardID, ShardIterator string }
		_ = json.Unmarshal(r.Body, &call) // the server judges it
		reply := r.Exchange()
		if r.Operation == "GetShardIterator" && json.Unmarshal(reply, &call) == nil && !strings.Contains(string(r.Body), "LATEST") {
			iterators.Store(call.ShardIterator, call.ShardID)
		} else if shard, first := iterators.LoadAndDelete(call.ShardIterator); first {
			c.releasing.Lock()
			defer c.releasing.Unlock()
			c.resumes = append(c.resumes, release{shard.(string), time.Now()})
		}
	})
	c.intercept(func(r testserver.Request) {
		var update struct {
			Key struct{ LeaseKey struct{ S string } }
		}
		if r.Operation == "UpdateItem" && releasing.Match(r.Body) && json.Unmarshal(r.Body, &update) == nil {
			if shard, isShard := strings.CutPrefix(update.Key.LeaseKey.S, c.stream+"/"); isShard {
				c.releasing.Lock()
				c.releases = append(c.releases, release{shard, time.Now()})
				c.releasing.Unlock()
			}
		}
		r.Forward()
	})
	c.repeat(100*time.Millisecond, func() error { return c.put([]byte("data")) })
	for range 4 {
		c.join()
	}
	c.awaitCounts(16, 16, 16, 16)
	time.Sleep(3 * time.Second)
	c.releases = nil
	return c
}

func (c *timed) join() *process {
	c.started++
	c.live = append(c.live, c.start(fmt.Sprintf("%c%d", 'a'+rand.N(26), c.started), c.flags...))
	return c.live[len(c.live)-1]
}

func (c *timed) remove(i int) *process {
	p := c.live[i]
	c.live = slices.Delete(c.live, i, i+1)
	return p
}

// since returns the lines printed after a time.
func (c *cluster) since(t time.Time) []delivery {
	c.mu.Lock()
	defer c.mu.Unlock()
	first := len(c.deliveries)
	for first > 0 && c.deliveries[first-1].at.After(t) {
		first--
	}
	return slices.Clone(c.deliveries[first:])
}

// untilPrinting returns how long after start the accepted lines came to cover n shards.
func (c *timed) untilPrinting(start time.Time, n int, accept func(delivery) bool) (took time.Duration) {
	c.await("shards to be read", func() bool {
		time.Sleep(400 * time.Millisecond)
		shards := map[string]bool{}
		for _, d := range c.since(start) {
			if accept(d) {
				if shards[d.Shard] = true; len(shards) == n {
					took = d.at.Sub(start)
					return true
				}
			}
		}
		return false
	})
	return took
}

// crash returns the time from kill -9 until another worker has printed a record of each of its shards.
func (c *timed) crash() time.Duration {
	owners, victim, start := c.owners(), c.remove(rand.N(len(c.live))), time.Now()
	victim.kill()
	return c.untilPrinting(start, 16, func(d delivery) bool { return d.by != victim && owners[c.stream+"/"+d.Shard] == victim.id })
}

// replace returns the time from starting a fifth process until it has printed records of twelve shards.
func (c *timed) replace() time.Duration {
	time.Sleep(rand.N(time.Second))
	start := time.Now()
	joiner := c.join()
	took := c.untilPrinting(start, 12, func(d delivery) bool { return d.by == joiner })
	c.awaitCounts(12, 13, 13, 13, 13)
	time.Sleep(time.Second)
	c.remove(0).drain()
	c.awaitCounts(16, 16, 16, 16)
	time.Sleep(time.Second)
	return took
}

// A pause runs from the holder's release reaching the table to the answer to the
// next holder's first read. Its first line comes later if no record was waiting.
func TestBenchDeploy(t *testing.T) {
	c := newTimed(t)
	var joins, pauses, gaps []time.Duration
	for range 12 {
		joins = append(joins, c.replace())
	}
	repeats := c.awaitCaughtUp()
	c.releasing.Lock()
	defer c.releasing.Unlock()
	lines := c.printed()
	for _, r := range c.releases {
		if i := slices.IndexFunc(c.resumes, func(next release) bool { return next.shard == r.shard && next.at.After(r.at) }); i >= 0 {
			pauses = append(pauses, c.resumes[i].at.Sub(r.at))
		}
		var holder *process
		for _, d := range lines {
			if d.Shard == r.shard && (d.at.Before(r.at) || holder == nil) {
				holder = d.by
			} else if d.Shard == r.shard && d.by != holder {
				gaps = append(gaps, d.at.Sub(r.at))
				break
			}
		}
	}
	bench.Row("Pause of a shard in a planned move", measured, "p99 250 ms", bench.P99(pauses))
	bench.Row("  until the next holder's first line", measured, "", bench.P99(gaps))
	bench.Row("Records repeated by planned moves", measured, "0", fmt.Sprintf("%d of %d", repeats, len(lines)))
	bench.Row("Balanced after one joins, 64 shards, mean / worst", measured, "2 s", bench.MeanWorst(joins))
}

func TestBenchCrash(t *testing.T) {
	for _, run := range []struct{ duration, target string }{{"10s", "10 / 12 s"}, {"3s", ""}} {
		t.Run(run.duration, func(t *testing.T) {
			c := newTimed(t, "--lease-duration", run.duration)
			var times []time.Duration
			for range 10 {
				time.Sleep(rand.N(4 * time.Second))
				times = append(times, c.crash())
				c.join()
				c.awaitCounts(16, 16, 16, 16)
				time.Sleep(2 * time.Second)
			}
			c.awaitCaughtUp()
			bench.Row("Crash, mean / worst: 64 shards, 4 workers, "+run.duration+" leases", measured, run.target, bench.MeanWorst(times))
		})
	}
}

func TestBenchChart(t *testing.T) {
	c := newTimed(t)
	start := time.Now()
	time.Sleep(2 * time.Second)
	events := []event{{time.Now(), "deploy: four workers are replaced, one by one"}}
	for range 4 {
		c.replace()
	}
	time.Sleep(2 * time.Second)
	events = append(events, event{time.Now(), "kill -9"})
	c.crash()
	time.Sleep(4 * time.Second)
	check.OK(t, os.WriteFile("../docs/ownership.svg", []byte(chart(start, c.since(start), events)), 0o600))
}

// Run this alone: it measures its own process.
func TestIdleWorker(t *testing.T) {
	const leases, period = 10_000, 2 * time.Minute
	var running atomic.Int32
	keys := make([]string, leases)
	for i := range keys {
		keys[i] = fmt.Sprintf("orders/shardId-%012d", i)
	}
	c, err := coordinator.New(coordinator.Config{
		Store: dynamo.New(testserver.DynamoDBClient(testserver.DynamoDB(t)), dynamo.Config{Table: testserver.Name()}), Keys: keys,
		Handler: func(ctx context.Context, _ *coordinator.Lease) error {
			running.Add(1)
			<-ctx.Done()
			return nil
		},
	})
	check.OK(t, err)
	ctx, stop := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	wg.Go(func() { check.OK(t, c.Run(ctx)) })
	for running.Load() < leases {
		time.Sleep(time.Second)
	}
	time.Sleep(20 * time.Second)
	usage := func() (cpu time.Duration, peakKB int64) {
		var u syscall.Rusage
		check.OK(t, syscall.Getrusage(syscall.RUSAGE_SELF, &u))
		return time.Duration(u.Utime.Nano() + u.Stime.Nano()), u.Maxrss
	}
	before, _ := usage()
	time.Sleep(period)
	after, peak := usage()
	bench.Row("10000 leases on one worker: peak RSS", measured, "100 MB", fmt.Sprintf("%.0f MB", float64(peak)*1024/1e6))
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	bench.Row("  of that in use, as heap and stacks", measured, "", fmt.Sprintf("%.0f MB", float64(m.HeapAlloc+m.StackInuse)/1e6))
	bench.Row("  share of a core when idle", measured, "1%", fmt.Sprintf("%.2f%%", 100*(after-before).Seconds()/period.Seconds()))
	stop()
	wg.Wait()
}
