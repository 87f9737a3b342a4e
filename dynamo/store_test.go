package dynamo_test

import (
	"errors"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"go.uber.org/goleak"

	"github.com/shardlease/shardlease/dynamo"
	"github.com/shardlease/shardlease/internal/batch"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
	"github.com/shardlease/shardlease/metrics"
	"github.com/shardlease/shardlease/refresher"
	"github.com/shardlease/shardlease/refresher/storetest"
)

func TestMain(m *testing.M) {
	// A server that outlives the tests keeps the SDK's idle connections open.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("net/http.(*persistConn).readLoop"), goleak.IgnoreAnyFunction("net/http.(*persistConn).writeLoop"))
}

type item = map[string]types.AttributeValue

func s(value string) types.AttributeValue { return &types.AttributeValueMemberS{Value: value} }
func n(value string) types.AttributeValue { return &types.AttributeValueMemberN{Value: value} }

var leases = refresher.Space{Kind: refresher.Leases, Group: "g"}

func open(t *testing.T, client *dynamodb.Client, cfg dynamo.Config) *dynamo.Store {
	store := dynamo.New(client, cfg)
	_, err := store.Open(t.Context())
	check.OK(t, err)
	return store
}

func put(t *testing.T, client *dynamodb.Client, table string, items ...item) {
	for _, it := range items {
		_, err := client.PutItem(t.Context(), &dynamodb.PutItemInput{TableName: &table, Item: it})
		check.OK(t, err)
	}
}

func TestConformance(t *testing.T) {
	client := testserver.DynamoDBClient(testserver.DynamoDB(t))
	t.Run("native", func(t *testing.T) {
		storetest.Run(t, func(*testing.T) refresher.Store { return dynamo.New(client, dynamo.Config{Table: testserver.Name()}) })
	})
	t.Run("KCL", func(t *testing.T) {
		storetest.Run(t, func(t *testing.T) refresher.Store {
			return dynamo.New(client, dynamo.Config{Table: testserver.CreateTable(t, client, "leaseKey")})
		})
	})
}

func TestManyWorkersRaceToCreateTheTable(t *testing.T) {
	client, table := testserver.DynamoDBClient(testserver.DynamoDB(t)), testserver.Name()
	check.OK(t, batch.Each(make([]int, 8), func(int) error {
		_, err := dynamo.New(client, dynamo.Config{Table: table}).Open(t.Context())
		return err
	}))
	check.Equal(t, "rows left by opening", len(testserver.Scan(t, client, table)), 0)
}

func TestUnfitTablesAreRefused(t *testing.T) {
	client := testserver.DynamoDBClient(testserver.DynamoDB(t))
	kcl, missing := testserver.CreateTable(t, client, "leaseKey"), testserver.Name()
	for word, cfg := range map[string]dynamo.Config{
		"id (HASH, S)":                        {Table: testserver.CreateTable(t, client, "id")},
		"pk (HASH, S), leaseKey (RANGE, S)":   {Table: testserver.CreateTable(t, client, "pk", "leaseKey")},
		"leaseKey (HASH, S), sk (RANGE, S)":   {Table: testserver.CreateTable(t, client, "leaseKey", "sk")},
		missing:                               {Table: missing, NoCreate: true},
		"DescribeTable on table \"" + missing: {Table: missing, ReadOnly: true},
		"roster table":                        {Table: kcl, RosterTable: kcl},
	} {
		_, err := dynamo.New(client, cfg).Open(t.Context(), refresher.Roster)
		check.Is(t, err, refresher.ErrTable, word)
	}
	for _, name := range []string{"", "ab", "has space"} {
		_, err := dynamo.New(client, dynamo.Config{Table: name}).Open(t.Context())
		check.Is(t, err, refresher.ErrInvalid, "table name")
	}
}

func TestDeletedTableIsNamedAndNotCreatedAgain(t *testing.T) {
	client, table := testserver.DynamoDBClient(testserver.DynamoDB(t)), testserver.Name()
	store := open(t, client, dynamo.Config{Table: table})
	testserver.DeleteTable(t, client, table)
	_, err := store.Open(t.Context())
	check.OK(t, err)
	check.Is(t, store.Create(t.Context(), leases, refresher.Lease{Key: "k"}), refresher.ErrTable, table)
}

func TestKCLTableStaysAsKCLReadsIt(t *testing.T) {
	client := testserver.DynamoDBClient(testserver.DynamoDB(t))
	table, ctx := testserver.CreateTable(t, client, "leaseKey"), t.Context()
	java := item{
		"leaseKey": s("shardId-1"), "leaseOwner": s("java"), "leaseCounter": n("41"), "ownerSwitchesSinceCheckpoint": n("0"),
		"checkpoint": s("4959"), "checkpointSubSequenceNumber": n("3"), "parentShardId": &types.AttributeValueMemberSS{Value: []string{"shardId-0"}},
		"startingHashKey": s("0"), "endingHashKey": s("99"), "throughputKBps": n("1.5"), "entityType": s("LEASE"),
	}
	put(t, client, table, java, item{"leaseKey": s("Leader"), "entityType": s("LEADER")})
	store := dynamo.New(client, dynamo.Config{Table: table})
	traits, err := store.Open(ctx, refresher.Leases, refresher.Roster)
	check.OK(t, err)
	check.Equal(t, "it is KCL's, and dated", traits.KCL && time.Since(traits.Created).Abs() < time.Hour, true)

	r := refresher.New(store, leases, time.Minute)
	listing, err := r.List(ctx, refresher.Consistent)
	check.OK(t, err)
	check.Equal(t, "listing", listing, refresher.Listing{Leases: []refresher.Lease{{
		Key: "shardId-1", Owner: "java", Counter: 41, Parents: []string{"shardId-0"}, HashRange: refresher.HashRange{First: "0", Last: "99"},
		Progress: refresher.Progress{Checkpoint: refresher.Checkpoint{Position: "4959", SubSequence: 3}},
	}}})
	taken := r.Handle(listing.Leases[0])
	check.OK(t, taken.Take(ctx, "go"))
	created, err := r.Create(ctx, refresher.Lease{Key: "shardId-2", Progress: refresher.Progress{Checkpoint: refresher.Checkpoint{Position: refresher.TrimHorizon}}})
	check.OK(t, err)

	// Groups with different names share the roster, since they share the leases.
	check.OK(t, store.Create(ctx, refresher.Space{Kind: refresher.Roster, Group: "one"}, refresher.Lease{Key: "w"}))
	_, err = store.Get(ctx, refresher.Space{Kind: refresher.Roster, Group: "other"}, "w")
	check.OK(t, err)
	check.Equal(t, "rows in the roster table", len(testserver.Scan(t, client, table+"-shardlease")), 1)

	maps.Copy(java, item{"leaseOwner": s("go"), "leaseCounter": n("42"), "ownerSwitchesSinceCheckpoint": n("1"), "writeId": s(taken.Lease().WriteID)})
	got := map[string]item{}
	for _, it := range testserver.Scan(t, client, table) {
		got[it["leaseKey"].(*types.AttributeValueMemberS).Value] = it
	}
	check.Equal(t, "the table", got, map[string]item{
		"Leader":    {"leaseKey": s("Leader"), "entityType": s("LEADER")},
		"shardId-1": java,
		"shardId-2": {
			"leaseKey": s("shardId-2"), "leaseCounter": n("0"), "ownerSwitchesSinceCheckpoint": n("0"), "checkpoint": s("TRIM_HORIZON"),
			"checkpointSubSequenceNumber": n("0"), "format": n("1"), "writeId": s(created.Lease().WriteID),
		},
	})
}

// These rows are format 1. Every later release must read them as they are here.
func TestFormat1(t *testing.T) {
	client, table := testserver.DynamoDBClient(testserver.DynamoDB(t)), testserver.Name()
	store := open(t, client, dynamo.Config{Table: table})
	list := func(values ...types.AttributeValue) types.AttributeValue {
		return &types.AttributeValueMemberL{Value: values}
	}
	yes := &types.AttributeValueMemberBOOL{Value: true}
	for kind, c := range map[refresher.Kind]struct {
		lease refresher.Lease
		item  item
	}{
		refresher.Leases: {
			refresher.Lease{
				Key: "orders/shardId-000000000001", PrefixLen: 7, ReleasedFor: "r", Load: 8, Owner: "a~ABCDEFGHIJ1", Counter: 9, WriteID: "W", OwnerSwitches: 2, Parents: []string{"p"}, Retired: true,
				Progress: refresher.Progress{
					Checkpoint: refresher.Checkpoint{Position: "42", SubSequence: 1, Epoch: 3, Time: time.Date(2027, 1, 2, 3, 4, 5, 6e6, time.UTC),
						IdleUntil: time.Date(2027, 1, 3, 0, 0, 0, 0, time.UTC), Created: time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)},
					Pending: &refresher.Pending{Position: "43", State: []byte{1}},
					Fields:  map[string]string{"f": "v"},
				},
			},
			item{
				"leaseSpace": s("leases#9#g"), "leaseKey": s("orders/shardId-000000000001"), "leaseOwner": s("a~ABCDEFGHIJ1"), "leaseCounter": n("9"),
				"format": n("1"), "writeId": s("W"), "ownerSwitchesSinceCheckpoint": n("2"), "retired": yes, "prefixLen": n("7"), "releasedFor": s("r"), "load": n("8"),
				"parentShardId": &types.AttributeValueMemberSS{Value: []string{"p"}},
				"checkpoint":    s("42"), "checkpointSubSequenceNumber": n("1"), "checkpointTime": s("2027-01-02T03:04:05.006Z"),
				"created": s("2027-01-01T00:00:00Z"), "checkpointEpoch": n("3"),
				"idleUntil": s("2027-01-03T00:00:00Z"), "pendingCheckpoint": s("43"), "pendingCheckpointSubSequenceNumber": n("0"),
				"pendingCheckpointState": &types.AttributeValueMemberB{Value: []byte{1}},
				"appFields":              &types.AttributeValueMemberM{Value: item{"f": s("v")}},
			},
		},
		refresher.Orders: {
			refresher.Lease{Key: "a~ABCDEFGHIJ1", Order: &refresher.Order{Take: []refresher.Want{{Key: "free"}}, Ask: []refresher.Want{{Key: "k", Holder: "h"}}}},
			item{
				"leaseSpace": s("orders#10#g"), "leaseKey": s("a~ABCDEFGHIJ1"), "leaseCounter": n("0"), "format": n("1"),
				"take": list(&types.AttributeValueMemberM{Value: item{"key": s("free")}}),
				"ask":  list(&types.AttributeValueMemberM{Value: item{"key": s("k"), "of": s("h")}}),
			},
		},
		refresher.Roster: {
			refresher.Lease{Key: "a~ABCDEFGHIJ1", Owner: "self", Counter: 3, WriteID: "W", Worker: &refresher.Worker{
				State: refresher.Active, Duration: 10 * time.Second, Pool: "POOL", Exclusive: true, Full: true, Held: 4, Digest: 5, Mark: 6,
				Wants: []refresher.Want{{Key: "k", Holder: "h"}}, Leads: true, Total: 7, Suspects: []string{"s"}, Unwanted: []string{"u"},
				Capacity: refresher.Capacity{Max: 8, Weight: 2, LoadFloor: 9}, Trades: []refresher.Trade{{Key: "k", From: "f", To: "t"}},
			}},
			item{
				"leaseSpace": s("roster#0#g"), "leaseKey": s("a~ABCDEFGHIJ1"), "leaseOwner": s("self"), "leaseCounter": n("3"), "format": n("1"), "writeId": s("W"),
				"worker": &types.AttributeValueMemberM{Value: item{
					"state": s("active"), "ms": n("10000"), "pool": s("POOL"), "excl": yes, "full": yes, "held": n("4"), "sum": n("5"), "mark": n("6"),
					"wants": list(&types.AttributeValueMemberM{Value: item{"key": s("k"), "of": s("h")}}),
					"total": n("7"), "suspects": list(s("s")), "unwanted": list(s("u")), "max": n("8"), "wt": n("2"), "floor": n("9"),
					"trades": list(&types.AttributeValueMemberM{Value: item{"key": s("k"), "of": s("f"), "to": s("t")}}),
				}},
			},
		},
	} {
		space := refresher.Space{Kind: kind, Group: "g"}
		put(t, client, table, c.item)
		got, err := store.Get(t.Context(), space, c.lease.Key)
		check.OK(t, err)
		check.Equal(t, "read", got, c.lease)
		check.OK(t, store.Delete(t.Context(), space, got))

		check.OK(t, store.Create(t.Context(), space, c.lease))
		check.Equal(t, "written", testserver.Scan(t, client, table), []item{c.item})
		check.OK(t, store.Delete(t.Context(), space, got))
	}
}

func TestUnreadableRowsAreSkippedAndReported(t *testing.T) {
	client, table := testserver.DynamoDBClient(testserver.DynamoDB(t)), testserver.Name()
	recorder := &metrics.Memory{}
	store := open(t, client, dynamo.Config{Table: table, Metrics: recorder})
	rows := map[string]item{
		"good":            {"leaseCounter": n("1"), "fromTheFuture": s("x")},
		"no counter":      {},
		"text counter":    {"leaseCounter": s("1")},
		"partial counter": {"leaseCounter": n("1.5")},
		"huge counter":    {"leaseCounter": n("1e30")},
		"number owner":    {"leaseCounter": n("1"), "leaseOwner": n("7")},
		"null owner":      {"leaseCounter": n("1"), "leaseOwner": &types.AttributeValueMemberNULL{Value: true}},
		"bad time":        {"leaseCounter": n("1"), "checkpointTime": s("yesterday")},
		"no duration":     {"leaseCounter": n("1"), "worker": &types.AttributeValueMemberM{Value: item{"state": s("active")}}},
		"newer":           {"format": n("2")},
	}
	for key, it := range rows {
		maps.Copy(it, item{"leaseSpace": s("roster#0#g"), "leaseKey": s(key)})
		put(t, client, table, it)
	}
	queries := func() float64 { return recorder.Value(metrics.DynamoDBCalls, metrics.Labels{Operation: "Query"}) }
	before := queries()
	listing, err := store.List(t.Context(), refresher.Space{Kind: refresher.Roster, Group: "g"}, refresher.Consistent)
	check.OK(t, err)
	check.Equal(t, "a query is counted", queries() > before, true)
	check.Equal(t, "leases", listing.Leases, []refresher.Lease{{Key: "good", Counter: 1}})
	delete(rows, "good")
	check.Equal(t, "unreadable", slices.Sorted(maps.Keys(listing.Unreadable)), slices.Sorted(maps.Keys(rows)))
	for key, err := range listing.Unreadable {
		check.Is(t, err, refresher.ErrUnreadable, key)
		check.Equal(t, key+" is newer", errors.Is(err, refresher.ErrNewerFormat), key == "newer")
	}
	check.Contains(t, listing.Unreadable["newer"].Error(), "format 2")
}
