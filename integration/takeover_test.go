//go:build unix

package integration

import (
	"strconv"
	"testing"

	"github.com/aws/aws-sdk-go-v2/feature/dynamodb/attributevalue"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"

	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
)

func TestCommandTakesOverAKCLTableAndRefusesAnotherStreams(t *testing.T) {
	t.Parallel()
	c := &resharding{cluster: newCluster(t, 1)}
	c.table = testserver.CreateTable(t, c.dynamo, "leaseKey")
	c.round()
	for handled := range c.written {
		row, err := attributevalue.UnmarshalMapJSON([]byte(`{"leaseKey":{"S":"` + handled.Shard + `"},"checkpoint":{"S":"` + handled.Position + `"},
			"leaseOwner":{"S":"java"},"leaseCounter":{"N":"7"},"checkpointSubSequenceNumber":{"N":"0"},"ownerSwitchesSinceCheckpoint":{"N":"0"}}`))
		check.OK(t, err)
		_, err = c.dynamo.PutItem(t.Context(), &dynamodb.PutItemInput{TableName: &c.table, Item: row})
		check.OK(t, err)
	}
	clear(c.written)
	c.round()
	c.split(0)
	c.round()

	roster := testserver.Name()
	flags := []string{"--roster-table", roster, "--lease-duration", "2s", "--from", "latest", "--renewal", "per-worker"}
	w := c.start("w", flags...)
	c.awaitCaughtUp()
	w.drain()
	for i, d := range c.printed() {
		check.Equal(t, "record", d.Stream+" "+d.Data, c.stream+" "+strconv.Itoa(i+2))
	}
	check.Equal(t, "the parent's checkpoint", c.statusCommand("--roster-table", roster).Leases[0].Checkpoint, "SHARD_END")

	other := newClusterOn(t, c.kinesisURL, 1)
	for words, flags := range map[string][]string{
		`holds the leases of "` + c.stream: flags, "not those of stream": nil, "per-lease or per-worker": {"--renewal", "off"},
	} {
		_, stderr, code := c.run(append([]string{"consume", "kinesis", "--stream", other.stream, "--table", c.table}, flags...)...)
		check.Contains(t, stderr, words)
		check.Equal(t, "it failed", code > 0, true)
	}
}
