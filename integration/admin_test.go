//go:build unix

package integration

import (
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/testkafka"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
)

// operate runs a command on the cluster's table, and returns all that it printed.
func (c *cluster) operate(wantCode int, command string, args ...string) string {
	c.Helper()
	stdout, stderr, code := c.run(append([]string{command, "--table", c.table}, args...)...)
	check.Equal(c, "exit code after "+stdout+stderr, code, wantCode)
	return stdout + stderr
}

func (c *cluster) awaitLines(n int) {
	c.Helper()
	c.await("the lines", func() bool { return len(c.printed()) >= n })
	check.Equal(c, "lines", len(c.printed()), n)
}

func TestResetDrainExportAndImportOnARunningFleet(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 2)
	check.Contains(t, c.operate(1, "reset", "--to", "oldest", "--yes"), "table missing")
	check.OK(t, c.put([]byte("data")))
	a, b := c.start("a"), c.start("b")
	c.awaitCounts(1, 1)
	c.awaitLines(2)

	check.Contains(t, c.operate(0, "reset", "--to", "oldest"), c.stream+"/shardId-000000000001", "TRIM_HORIZON", "Nothing was written")
	check.Contains(t, c.operate(2, "reset", "--to", "yesterday"), `--to "yesterday"`)
	check.Contains(t, c.operate(2, "reset", "--to", "oldest", "--group", "other"), `group "other"`)
	check.Contains(t, c.operate(0, "reset", "--resume"), "no unfinished reset")

	// The table refuses the operator's writes to leases.
	var denying atomic.Bool
	denying.Store(true)
	c.intercept(func(r testserver.Request) {
		if denying.Load() && r.Operation == "UpdateItem" && strings.Contains(string(r.Body), "shardId-000000000001") {
			r.Fail("AccessDeniedException")
		} else {
			r.Forward()
		}
	})
	check.Contains(t, c.operate(1, "reset", "--to", "oldest", "--yes"), "stays paused")
	check.Contains(t, c.operate(0, "status"), "Paused: the reset to oldest", "the group is being reset")
	c.awaitLines(2)
	denying.Store(false)
	check.Contains(t, c.operate(0, "reset", "--resume", "--yes"), "The reset to oldest is complete")
	c.awaitLines(4)
	c.awaitCounts(1, 1)

	check.Contains(t, c.operate(0, "drain", "a"), `"a" holds no leases`)
	check.Contains(t, c.operate(1, "drain", "b"), "start another first")
	c.operate(0, "drain", "a", "--undo")
	c.awaitCounts(1, 1)
	a.drain()
	b.drain()
	c.awaitLines(4)

	file := filepath.Join(t.TempDir(), "backup.json")
	check.OK(t, os.WriteFile(file, []byte(c.operate(0, "export")), 0o600))
	check.Contains(t, c.operate(1, "import", file), "--yes")
	c.table = testserver.Name()
	check.Contains(t, c.operate(0, "import", file), "The import of 2 leases is complete")
	check.OK(t, c.put([]byte("data")))
	c.start("c")
	c.awaitCaughtUp()
	c.awaitLines(6)
}

func TestResetOnePartitionOfATopic(t *testing.T) {
	t.Parallel()
	c := newKafkaCluster(t, testkafka.Fake(t), 2)
	check.OK(t, c.put([]byte("data")))
	w := c.start("a")
	c.awaitLines(2)
	check.Contains(t, c.operate(2, "reset", "--to", "oldest"), "give --brokers")
	c.operate(0, "reset", "--to", "oldest", "--shard", c.stream+"/1", "--brokers", c.brokers, "--yes")
	c.awaitLines(3)
	w.drain()
	c.awaitLines(3)
	check.Equal(t, "the record repeated", c.printed()[2].record, record{"1", "0"})
}
