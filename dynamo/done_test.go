package dynamo_test

import (
	"maps"
	"testing"
	"time"

	"github.com/shardlease/shardlease/dynamo"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
	"github.com/shardlease/shardlease/refresher"
)

func TestWhatIsDoneOutlivesOurWritesAndNobodyElses(t *testing.T) {
	client := testserver.DynamoDBClient(testserver.DynamoDB(t))
	for writer, edit := range map[string]item{
		"nobody else":        nil,
		"an earlier release": {"writeId": s("other")},
		"KCL":                {"leaseCounter": n("99")},
		"a person":           {"checkpoint": s("3")},
	} {
		t.Run(writer, func(t *testing.T) {
			table, ctx := testserver.Name(), t.Context()
			rows := refresher.New(open(t, client, dynamo.Config{Table: table}), leases, time.Minute)
			progress := refresher.Progress{Checkpoint: refresher.Checkpoint{Position: "5"}, Done: "7-9"}
			first, err := rows.Create(ctx, refresher.Lease{Key: "k", Owner: "a"})
			check.OK(t, err)
			check.OK(t, first.Release(ctx, "a", refresher.Parting{Progress: &progress}))

			row := testserver.Scan(t, client, table)[0]
			maps.Copy(row, edit)
			put(t, client, table, row)

			free, err := rows.Get(ctx, "k")
			check.OK(t, err)
			check.OK(t, rows.Handle(free).Take(ctx, "b"))
			taken, err := rows.Get(ctx, "k")
			check.OK(t, err)
			check.Equal(t, "it is read", taken.Done == "7-9", edit == nil)
			check.Equal(t, "it is stored", testserver.Scan(t, client, table)[0]["done"] != nil, edit == nil)
		})
	}
}
