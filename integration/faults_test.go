//go:build unix

package integration

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
)

// A troubled cluster is three workers on twelve shards, behind a proxy.
type troubled struct {
	*cluster
	workers       []*process
	stopProducing func()
	fault         atomic.Pointer[func(testserver.Request)]
}

func newTroubled(t *testing.T) *troubled {
	c := &troubled{cluster: newCluster(t, 12)}
	c.set(testserver.Request.Forward)
	c.intercept(func(r testserver.Request) { (*c.fault.Load())(r) })
	c.stopProducing = c.produce()
	for i := range 3 {
		c.workers = append(c.workers, c.start(fmt.Sprint("w", i), "--checkpoint-every", "1s"))
	}
	c.awaitCounts(4, 4, 4)
	c.watchCheckpoints()
	return c
}

func (c *troubled) set(fault func(testserver.Request)) { c.fault.Store(&fault) }

// awaitRunning waits until each shard is read by its owner, and checks that no record was lost.
func (c *troubled) awaitRunning() {
	c.await("each shard to be read by its owner alone", func() bool {
		since := time.Now()
		time.Sleep(2 * time.Second)
		readers := map[string]map[string]bool{}
		for _, d := range c.printed() {
			if key := c.stream + "/" + d.Shard; d.at.After(since) {
				if readers[key] == nil {
					readers[key] = map[string]bool{}
				}
				readers[key][d.by.id] = true
			}
		}
		running := 0
		for key, owner := range c.owners() {
			if len(readers[key]) == 1 && readers[key][owner] {
				running++
			}
		}
		return running == 12
	})
	c.stopProducing()
	c.awaitCaughtUp()
}

func (c *cluster) owners() map[string]string {
	owners := map[string]string{}
	for _, lease := range c.status().Leases {
		owners[lease.Key] = lease.Owner
	}
	return owners
}

func TestLostRepliesDelaysErrorsAndAnOutageLoseNothing(t *testing.T) {
	t.Parallel()
	c := newTroubled(t)
	var injected [4]atomic.Int32
	flaky := func(r testserver.Request) {
		fault := rand.N(16)
		if fault < len(injected) {
			injected[fault].Add(1)
		}
		switch fault {
		case 0:
			r.LoseReply()
		case 1:
			time.Sleep(rand.N(4 * time.Second))
			r.Forward()
		case 2:
			r.Fail("InternalServerError")
		case 3:
			r.Fail("ProvisionedThroughputExceededException")
		default:
			r.Forward()
		}
	}
	joiner := c.start("joiner", "--checkpoint-every", "1s")
	joiner.awaitLog("joined the group")
	c.set(flaky)
	time.Sleep(10 * time.Second)
	c.workers[0].kill()
	time.Sleep(5 * time.Second)

	c.set(func(r testserver.Request) {
		pace.Until(context.Background(), r.Done, 10*time.Second)
		r.Fail("InternalServerError")
	})
	time.Sleep(30 * time.Second)
	c.set(flaky)
	time.Sleep(5 * time.Second)
	c.set(testserver.Request.Forward)
	c.awaitCounts(4, 4, 4)
	c.awaitRunning()
	for i := range injected {
		check.Equal(t, fmt.Sprint("fault ", i, " was injected"), injected[i].Load() > 0, true)
	}
	check.Contains(t, joiner.log(), "not in the group")
}

func TestThrottledWritesEndWithEachShardWhereItWas(t *testing.T) {
	t.Parallel()
	c := newTroubled(t)
	before := c.owners()
	c.set(func(r testserver.Request) {
		if r.Operation == "GetItem" || r.Operation == "Query" {
			r.Forward()
		} else {
			r.Fail("ThrottlingException")
		}
	})
	time.Sleep(20 * time.Second)
	c.set(testserver.Request.Forward)
	c.awaitRunning()
	check.Equal(t, "owners", c.owners(), before)
	for _, w := range c.workers {
		check.Contains(t, w.log(), "throttled")
		check.Equal(t, "leases lost", strings.Count(w.log(), "lost lease"), 4)
	}
}
