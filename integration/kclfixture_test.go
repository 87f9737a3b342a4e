//go:build linux && interop

package integration

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/feature/dynamodb/attributevalue"

	"github.com/shardlease/shardlease/internal/layout"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
	"github.com/shardlease/shardlease/refresher"
)

var writeFixtures = flag.Bool("fixtures", false, "replace the tables in dynamo/testdata by new ones that KCL writes")

func (c *cluster) scan() []layout.Item {
	items := testserver.Scan(c, c.dynamo, c.table)
	slices.SortFunc(items, func(a, b layout.Item) int { return strings.Compare(layout.KeyOf(a), layout.KeyOf(b)) })
	return items
}

// save writes a line for each row, with the attributes in order.
func (c *cluster) save(name string, items []layout.Item) {
	var lines bytes.Buffer
	for _, item := range items {
		text, err := attributevalue.MarshalMapJSON(item)
		check.OK(c, err)
		var attributes map[string]json.RawMessage
		check.OK(c, json.Unmarshal(text, &attributes))
		check.OK(c, json.NewEncoder(&lines).Encode(attributes))
	}
	check.OK(c, os.WriteFile(filepath.Join("..", "dynamo", "testdata", name+".jsonl"), lines.Bytes(), 0o600))
}

func (c *cluster) awaitRows(what string, n int, match func(refresher.Lease) bool) {
	c.Helper()
	c.awaitJava(what, func() bool {
		return len(slices.DeleteFunc(c.rows(), func(row refresher.Lease) bool { return !match(row) })) >= n
	})
}

func TestKCLWritesFixtures(t *testing.T) {
	if !*writeFixtures {
		t.Skip("needs -fixtures")
	}
	// Shard 0 is split and finished, and 1 has a checkpoint and a pending one.
	resharded := func(c *resharding, line kclLine, flags ...string) {
		for range 3 {
			c.round()
		}
		c.startJava(line, "java", append(flags, "--prepare", "true", "--tuned", "true")...)
		c.awaitRows("pending checkpoints", 2, func(row refresher.Lease) bool { return row.Pending != nil })
		c.split(0)
		c.awaitRows("the children to be held", 4, func(row refresher.Lease) bool { return row.Owner != "" })
		c.awaitRows("the parent to finish", 1, refresher.Lease.Finished)
	}
	startingAt := func(from string) func(*resharding, kclLine) {
		return func(c *resharding, line kclLine) {
			c.split(0)
			c.startJava(line, "java", "--from", from, "--tuned", "true")
			c.awaitRows("the leases to be held", 3, func(row refresher.Lease) bool { return row.Owner != "" })
		}
	}
	for _, line := range kclLines {
		for name, prepare := range map[string]func(*resharding, kclLine){
			"single": func(c *resharding, line kclLine) { resharded(c, line) },
			"multi":  func(c *resharding, line kclLine) { resharded(c, line, "--stream", "000000000000:"+c.stream+":1") },
			"latest": startingAt("LATEST"),
		} {
			t.Run(string(line)+"-"+name, func(t *testing.T) {
				t.Parallel()
				c := newKCLCluster(t, testserver.KinesisLocal(t), 2)
				prepare(c, line)
				c.save(string(line)+"-"+name, c.scan())
			})
		}
	}
	t.Run("kcl3-handoff", func(t *testing.T) {
		t.Parallel()
		c := newKCLCluster(t, testserver.Kinesis(t), 2)
		c.startJava("kcl3", "old", "--tuned", "true")
		c.awaitRows("the leases to be held", 2, func(row refresher.Lease) bool { return row.Owner != "" })
		c.startJava("kcl3", "new", "--tuned", "true")
		var items []layout.Item
		c.awaitJava("a handoff", func() bool {
			items = c.scan()
			return slices.ContainsFunc(items, func(item layout.Item) bool { return item["checkpointOwner"] != nil })
		})
		c.save("kcl3-handoff", items)
	})
}
