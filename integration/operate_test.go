//go:build unix

package integration

import (
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
)

func TestOperatorCreatesTheTableWatchesAWorkerAndFindsItDead(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 2)
	for _, want := range []string{"was created", "exists"} {
		stdout, stderr, code := c.run("table", "create", "--table", c.table)
		check.Equal(t, "exit code with "+stderr, code, 0)
		check.Contains(t, stdout, c.table+" "+want)
	}
	check.OK(t, c.put([]byte("tea")))
	p := c.start("a", "--no-create-table", "--metrics-addr", "127.0.0.1:0", "--lease-duration", "3s", "--checkpoint-every", "100ms")
	p.awaitLog("joined the group")
	addr := regexp.MustCompile(`"at": "(.+)"`).FindStringSubmatch(p.log())[1]
	serves := func(path, words string) {
		c.await(path+" to have "+words, func() bool {
			reply, err := http.Get("http://" + addr + path)
			check.OK(t, err)
			defer reply.Body.Close()
			body, err := io.ReadAll(reply.Body)
			return err == nil && reply.StatusCode == http.StatusOK && strings.Contains(string(body), words)
		})
	}
	serves("/metrics", `shardlease_records_handled_total{group="default"} 2`)
	serves("/metrics", `shardlease_dynamodb_calls_total{operation="UpdateItem"}`)
	serves("/readyz", "ok")

	var status coordinator.Status
	c.await("a verified status with a lag and a checkpoint", func() bool {
		stdout, _, code := c.run("status", "--table", c.table, "--verify", "--json")
		check.OK(t, json.Unmarshal([]byte(stdout), &status))
		return code == 0 && status.Leases[0].LagSeconds > 0 && !status.Leases[0].CheckpointedAt.IsZero()
	})
	check.Equal(t, "liveness", status.Workers[0].Liveness, "alive")

	p.kill()
	stdout, _, code := c.run("status", "--table", c.table)
	check.Equal(t, "exit code", code, 0)
	check.Contains(t, stdout, "unverified", "This is what is stored")
	stdout, stderr, code := c.run("status", "--table", c.table, "--verify")
	check.Equal(t, "exit code", code, 1)
	check.Contains(t, stdout+stderr, "its owner is dead; no worker is running", "1 dead worker and 2 leases in trouble")
}

func TestTableCreateAddsTheRosterToAKCLTableAndRefusesAnUnfitOne(t *testing.T) {
	t.Parallel()
	url := testserver.DynamoDB(t)
	c, client := &cluster{TB: t, command: binary(t), env: testserver.Env(url, url)}, testserver.DynamoDBClient(url)
	kcl := testserver.CreateTable(t, client, "leaseKey")
	stdout, _, _ := c.run("table", "create", "--table", kcl)
	check.Equal(t, "output", stdout, "Table "+kcl+" exists, with KCL's layout.\nTable "+kcl+"-shardlease was created, and is ready.\n")
	stdout, stderr, code := c.run("table", "create", "--table", testserver.CreateTable(t, client, "id"))
	check.Equal(t, "exit code with "+stdout, code, 1)
	check.Contains(t, stderr, "key schema")
}
