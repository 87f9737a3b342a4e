//go:build unix

package integration

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shardlease/shardlease/internal/testkit/check"
)

// fourWorkers returns a settled fleet at default settings, on 64 shards that are being written to.
// With the race detector that takes most of two cores, so its tests do not run in parallel.
func (c *cluster) fourWorkers() (workers []*process, stopProducing func()) {
	stopProducing = c.produce()
	for i := range 4 {
		workers = append(workers, c.start(fmt.Sprint("w", i)))
	}
	c.awaitCounts(16, 16, 16, 16)
	c.awaitCaughtUp()
	return workers, stopProducing
}

// watchCheckpoints fails the test if a checkpoint goes back. Read the map after stop.
func (c *cluster) watchCheckpoints() (checkpoints map[string]string, stop func()) {
	checkpoints = map[string]string{}
	return checkpoints, c.repeat(time.Second, func() error {
		for _, lease := range c.status().Leases {
			if before(lease.Checkpoint, checkpoints[lease.Key]) {
				return fmt.Errorf("the checkpoint of %s went back from %s to %s", lease.Key, checkpoints[lease.Key], lease.Checkpoint)
			}
			checkpoints[lease.Key] = lease.Checkpoint
		}
		return nil
	})
}

func takes(workers []*process) (n int) {
	for _, w := range workers {
		n += strings.Count(w.log(), "took lease")
	}
	return n
}

func TestFifthWorkerJoinsWithTwelveMovesAndNoRepeat(t *testing.T) {
	testJoin(t, newCluster(t, 64))
}

func testJoin(t *testing.T, c *cluster) {
	workers, stopProducing := c.fourWorkers()
	before, taken := c.statusCommand(), takes(workers)
	workers = append(workers, c.start("w4"))
	c.awaitCounts(12, 13, 13, 13, 13)
	time.Sleep(4 * time.Second) // time for any further move
	stopProducing()
	check.Equal(t, "repeats", c.awaitCaughtUp(), 0)
	check.Equal(t, "leases taken", takes(workers)-taken, 12)

	after, moved := c.statusCommand(), 0
	for i, lease := range after.Leases {
		check.Equal(t, "state", lease.State, "held")
		if lease.Owner != before.Leases[i].Owner {
			check.Equal(t, "new owner", lease.Owner, "w4")
			moved++
		}
	}
	check.Equal(t, "moves", moved, 12)
	check.Equal(t, "the joiner", fmt.Sprint(after.Workers[4]), "{w4 active 12}")
}

func TestReplacingEveryWorkerRepeatsAndLosesNothing(t *testing.T) {
	testDeploy(t, newCluster(t, 64))
}

func testDeploy(t *testing.T, c *cluster) {
	old, stopProducing := c.fourWorkers()
	var fresh []*process
	for i, w := range old {
		if i%2 == 0 { // start the new one first, and next time stop the old one first
			fresh = append(fresh, c.start(fmt.Sprint("new", i)))
			c.awaitCounts(12, 13, 13, 13, 13)
			w.drain()
		} else {
			w.drain()
			fresh = append(fresh, c.start(fmt.Sprint("new", i)))
		}
		c.awaitCounts(16, 16, 16, 16)
	}
	stopProducing()
	check.Equal(t, "repeats", c.awaitCaughtUp(), 0)

	for _, w := range fresh {
		w.signal(syscall.SIGTERM)
	}
	for _, w := range fresh {
		check.Equal(t, "exit code", w.exitCode(), 0)
	}
	status := c.statusCommand()
	check.Equal(t, "workers", len(status.Workers), 0)
	for _, lease := range status.Leases {
		check.Equal(t, "owner and state", lease.Owner+lease.State, "free")
	}
	check.OK(t, c.put([]byte("after the restart")))
	c.start("last")
	check.Equal(t, "repeats", c.awaitCaughtUp(), 0)
}

func TestKillLosesNothing(t *testing.T) {
	testKill(t, newCluster(t, 64))
}

func testKill(t *testing.T, c *cluster) {
	workers, stopProducing := c.fourWorkers()
	taken := takes(workers)
	workers[0].kill() // the leader
	c.awaitCounts(21, 21, 22)
	stopProducing()
	c.awaitCaughtUp()
	check.Equal(t, "leases taken", takes(workers)-taken, 16)
}

func TestFreezeSetsNoCheckpointBackAndStrandsNoShard(t *testing.T) {
	testFreeze(t, newCluster(t, 64))
}

func testFreeze(t *testing.T, c *cluster) {
	workers, stopProducing := c.fourWorkers()
	checkpoints, stopWatching := c.watchCheckpoints()
	frozen := workers[1]
	frozen.signal(syscall.SIGSTOP)
	c.awaitCounts(21, 21, 22)
	time.Sleep(11 * time.Second) // the new holders checkpoint past where it stopped
	frozen.signal(syscall.SIGCONT)
	c.awaitCounts(16, 16, 16, 16)
	check.Equal(t, "leases it knows it lost", strings.Count(frozen.log(), "lost lease"), 16)
	time.Sleep(time.Second)
	stopProducing()
	c.awaitCaughtUp()
	for _, w := range workers {
		w.drain()
	}
	time.Sleep(time.Second)
	stopWatching()
	for key, checkpoint := range checkpoints {
		check.Equal(t, key+" has a checkpoint", c.written[record{strings.TrimPrefix(key, c.stream+"/"), checkpoint}], true)
	}
	check.Equal(t, "leases watched", len(checkpoints), 64)
}
