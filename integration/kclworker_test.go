//go:build linux && interop

package integration

import (
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
	"github.com/shardlease/shardlease/refresher"
)

// Some of KCL's timers run for minutes.
const javaPatience = 10 * time.Minute

// A kclLine is a profile in kclworker/pom.xml, which names the release.
type kclLine string

var kclLines = []kclLine{"kcl2", "kcl3"}

var buildKCL = sync.OnceValue(func() error {
	for _, line := range kclLines {
		if err := buildJava("kclworker/pom.xml", filepath.Join(buildDir, string(line)), "-P", string(line)); err != nil {
			return err
		}
	}
	return nil
})

// buildJava compiles a program into dir, and copies its libraries there.
func buildJava(pom, dir string, flags ...string) error {
	args := append([]string{"-B", "-q", "-f", pom, "-Dout=" + dir, "compile", "dependency:copy-dependencies"}, flags...)
	if out, err := exec.Command("mvn", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("building %s: %w\n%s", pom, err, out)
	}
	return nil
}

func newKCLCluster(t *testing.T, kinesisURL string, shards int) *resharding {
	c := newClusterOn(t, kinesisURL, shards)
	c.createKCLTable()
	return &resharding{cluster: c}
}

// createKCLTable makes the table as KCL 3 would. KCL adds the index afterwards, which dynalite cannot do.
func (c *cluster) createKCLTable() {
	key, owner := aws.String("leaseKey"), aws.String("leaseOwner")
	_, err := c.dynamo.CreateTable(c.Context(), &dynamodb.CreateTableInput{
		TableName: &c.table, BillingMode: types.BillingModePayPerRequest,
		AttributeDefinitions: []types.AttributeDefinition{{AttributeName: key, AttributeType: "S"}, {AttributeName: owner, AttributeType: "S"}},
		KeySchema:            []types.KeySchemaElement{{AttributeName: key, KeyType: types.KeyTypeHash}},
		GlobalSecondaryIndexes: []types.GlobalSecondaryIndex{{
			IndexName: aws.String("LeaseOwnerToLeaseKeyIndex"), Projection: &types.Projection{ProjectionType: types.ProjectionTypeKeysOnly},
			KeySchema: []types.KeySchemaElement{{AttributeName: owner, KeyType: types.KeyTypeHash}, {AttributeName: key, KeyType: types.KeyTypeRange}},
		}},
	})
	check.OK(c, err)
	testserver.AwaitTable(c, c.dynamo, c.table)
}

// smallJVM starts quickly and stays small, so that many fit on one machine.
const smallJVM = "-Xmx256m -XX:+UseSerialGC -XX:TieredStopAtLevel=1"

// javaCommand returns a script that stands in for the command.
func (c *cluster) javaCommand(line kclLine, options string) string {
	check.OK(c, buildKCL())
	return javaScript(c, filepath.Join(buildDir, string(line)), options+" -Dorg.slf4j.simpleLogger.showDateTime=true", "Worker")
}

// javaScript returns a script that runs a program that was built into dir.
func javaScript(t testing.TB, dir, options, class string) string {
	java, err := exec.LookPath("java")
	check.OK(t, err)
	path := filepath.Join(t.TempDir(), "worker")
	script := fmt.Sprintf("#!/bin/sh\nexec '%s' %s -cp '%s/classes:%[3]s/dependency/*' %s \"$@\"\n", java, options, dir, class)
	// A process that is forked while the script is open for writing would make it fail to run.
	check.OK(t, exec.Command("sh", "-c", `printf %s "$1" > "$2" && chmod +x "$2"`, "sh", script, path).Run())
	return path
}

func (c *cluster) startJava(line kclLine, id string, flags ...string) *process {
	return c.startAs(c.javaCommand(line, smallJVM), (*process).collect, id, flags...)
}

func (c *cluster) startAs(command string, read func(*process, io.ReadCloser), id string, flags ...string) *process {
	defer func(own string) { c.command = own }(c.command)
	c.command = command
	return c.startReading(read, id, flags...)
}

// awaitJava is await for what KCL has to do.
func (c *cluster) awaitJava(what string, done func() bool) {
	c.Helper()
	start := time.Now()
	for ; !done(); time.Sleep(500 * time.Millisecond) {
		if time.Since(start) > javaPatience {
			c.Fatalf("gave up waiting for %s; the table is %+v", what, c.status())
		}
	}
	c.Logf("%s: %v", what, time.Since(start).Round(time.Second))
}

// rows is empty until the table exists.
func (c *cluster) rows() []refresher.Lease {
	if _, err := c.store.Open(c.Context(), refresher.Leases); err != nil {
		return nil
	}
	listing, _ := refresher.New(c.store, refresher.Space{Kind: refresher.Leases, Group: "default"}, time.Minute).List(c.Context(), refresher.Consistent)
	return listing.Leases
}

// holdings counts the unfinished leases of each worker id.
func (c *cluster) holdings() map[string]int {
	counts := map[string]int{}
	for _, row := range c.rows() {
		if !row.Closed() {
			counts[refresher.ParseIdentity(row.Owner).ID]++
		}
	}
	return counts
}
