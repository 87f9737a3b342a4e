package dynamo_test

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/feature/dynamodb/attributevalue"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/shardlease/shardlease/dynamo"
	"github.com/shardlease/shardlease/internal/layout"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
	"github.com/shardlease/shardlease/refresher"
)

// A fixture is a table as KCL 2.7.2 or 3.5.1 wrote it; see TestKCLWritesFixtures in package integration.
type fixture struct {
	*testing.T
	*refresher.Refresher
	client  *dynamodb.Client
	table   string
	written map[string]item
}

func load(t *testing.T, client *dynamodb.Client, name string, cfg dynamo.Config) fixture {
	f := fixture{T: t, client: client, table: testserver.CreateTable(t, client, "leaseKey"), written: map[string]item{}}
	text, err := os.ReadFile(filepath.Join("testdata", name+".jsonl"))
	check.OK(t, err)
	for line := range bytes.Lines(text) {
		it, err := attributevalue.UnmarshalMapJSON(line)
		check.OK(t, err)
		put(t, client, f.table, it)
	}
	cfg.Table, f.written = f.table, f.items()
	f.Refresher = refresher.New(open(t, client, cfg), leases, time.Minute)
	return f
}

func (f fixture) items() map[string]item {
	items := map[string]item{}
	for _, it := range testserver.Scan(f.T, f.client, f.table) {
		items[layout.KeyOf(it)] = it
	}
	return items
}

func (f fixture) list() refresher.Listing {
	listing, err := f.List(f.Context(), refresher.Consistent)
	check.OK(f, err)
	check.Equal(f, "unreadable rows", listing.Unreadable, nil)
	return listing
}

func TestTablesThatKCLWrote(t *testing.T) {
	client := testserver.DynamoDBClient(testserver.DynamoDB(t))
	for _, name := range []string{"kcl2-single", "kcl2-multi", "kcl3-single", "kcl3-multi"} {
		t.Run(name, func(t *testing.T) {
			f := load(t, client, name, dynamo.Config{})
			rows := f.list().Leases
			check.Equal(t, "leases", len(rows), 4)
			parent, read, child := rows[0], rows[1], rows[2]
			stream, shard := read.Shard()
			check.Equal(t, "shard", shard, "shardId-000000000001")
			check.Equal(t, "the stream is named", strings.HasPrefix(stream, "test-"), strings.HasSuffix(name, "multi"))
			check.Equal(t, "the parent is finished", parent.Finished(), true)
			check.Equal(t, "parents", child.Parents, []string{parent.Key})
			check.Equal(t, "pending state", string(read.Pending.State), "state")
			check.Equal(t, "order", read.Checkpoint.Compare(refresher.Checkpoint{Position: read.Pending.Position}), -1)

			// A checkpoint changes what KCL's would, and adds only attributes of our own.
			h := f.Handle(read)
			check.OK(t, h.Take(t.Context(), "go"))
			check.OK(t, h.Release(t.Context(), "go", refresher.Parting{Progress: &refresher.Progress{Checkpoint: refresher.Checkpoint{Position: "5", SubSequence: 2}}}))
			got, want := f.items(), maps.Clone(f.written)
			row := maps.Clone(want[read.Key])
			maps.DeleteFunc(row, func(attribute string, _ types.AttributeValue) bool {
				return attribute == "leaseOwner" || strings.HasPrefix(attribute, "pending")
			})
			maps.Copy(row, item{"checkpoint": s("5"), "checkpointSubSequenceNumber": n("2"), "leaseCounter": n(strconv.FormatInt(read.Counter+2, 10))})
			want[read.Key] = row
			check.Equal(t, "table", withoutOurs(got), want)

			// A row that we create is the one that KCL did.
			check.OK(t, f.Handle(child).Delete(t.Context()))
			_, err := f.Create(t.Context(), child)
			check.OK(t, err)
			row = f.written[child.Key]
			row["leaseCounter"] = n("0")
			delete(row, "entityType") // a row without one is a lease
			delete(row, "throughputKBps")
			check.Equal(t, "new row", withoutOurs(f.items())[child.Key], row)
		})
	}

	for _, name := range []string{"kcl2-latest", "kcl3-latest"} {
		t.Run(name, func(t *testing.T) {
			f := load(t, client, name, dynamo.Config{})
			waiting, err := f.Waiting(t.Context(), f.list())
			check.OK(t, err)
			check.Equal(t, "leases that wait for the parent with no row", len(waiting), 0)
			check.Equal(t, "checkpoint", f.list().Leases[2].Checkpoint, refresher.Checkpoint{Position: refresher.Latest})
		})
	}

	t.Run("a handoff", func(t *testing.T) {
		f := load(t, client, "kcl3-handoff", dynamo.Config{})
		listing := f.list()
		check.Equal(t, "workers", slices.Sorted(maps.Keys(listing.KCLReports)), []string{"new", "old"})
		moving := listing.Leases[slices.IndexFunc(listing.Leases, func(l refresher.Lease) bool { return l.Owner == "new" })]
		check.Equal(t, "from", moving.HandoffFrom, "old")
		// KCL 3 would never pick up a lease that kept the attribute.
		check.OK(t, f.Handle(moving).Evict(t.Context()))
		check.Equal(t, "checkpointOwner", f.items()[moving.Key]["checkpointOwner"], nil)

		migration := f.written["Migration3.0"]
		migration["cv"] = s("CLIENT_VERSION_UPGRADE_FROM_2X")
		put(t, client, f.table, migration)
		check.Equal(t, "workers that wait for leases in KCL 2's mode", f.list().KCLReports, nil)
	})

	t.Run("workers in a table of their own", func(t *testing.T) {
		workers := testserver.CreateTable(t, client, "wid")
		put(t, client, workers, item{"wid": s("java"), "lut": n("1700000000")})
		f := load(t, client, "kcl2-single", dynamo.Config{KCLWorkerTable: workers})
		check.Equal(t, "workers", f.list().KCLReports, map[string]int64{"java": 1700000000})
		testserver.DeleteTable(t, client, workers)
		check.Equal(t, "workers", f.list().KCLReports, nil)
	})

	t.Run("a pending state that KCL 1 left behind", func(t *testing.T) {
		f := load(t, client, "kcl2-single", dynamo.Config{})
		row := f.written["shardId-000000000001"]
		delete(row, "pendingCheckpoint")
		put(t, client, f.table, row)
		lease := f.list().Leases[1]
		lease.Pending = &refresher.Pending{Position: "9"}
		check.OK(t, f.Handle(f.list().Leases[1]).Update(t.Context(), lease.Progress))
		check.Equal(t, "pending", f.list().Leases[1].Pending, lease.Pending)
	})

	t.Run("our times lapse when KCL moves the checkpoint", func(t *testing.T) {
		f := load(t, client, "kcl2-single", dynamo.Config{})
		then := time.Date(2027, 1, 2, 3, 4, 5, 0, time.UTC)
		store := func(at refresher.Checkpoint) {
			check.OK(t, f.Handle(f.list().Leases[1]).Update(t.Context(), refresher.Progress{Checkpoint: at}))
			check.Equal(t, "checkpoint", f.list().Leases[1].Checkpoint, at)
		}
		store(refresher.Checkpoint{Position: "5", Time: then, IdleUntil: then.Add(time.Hour)})
		row := f.items()["shardId-000000000001"]
		row["checkpoint"] = s("3")
		put(t, client, f.table, row)
		check.Equal(t, "checkpoint", f.list().Leases[1].Checkpoint, refresher.Checkpoint{Position: "3"})
		store(refresher.Checkpoint{Position: "4", Time: then})
	})
}

func withoutOurs(items map[string]item) map[string]item {
	for _, it := range items {
		for _, attribute := range []string{"format", "writeId", "checkpointTimes"} {
			delete(it, attribute)
		}
	}
	return items
}
