package dynamo_test

import (
	"testing"
	"testing/synctest"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"

	"github.com/shardlease/shardlease/dynamo"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/fakedynamo"
	"github.com/shardlease/shardlease/internal/testkit/fakenet"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
	"github.com/shardlease/shardlease/refresher"
)

func TestRegionOfAnARNIsUsedWhateverTheClients(t *testing.T) {
	for _, clientRegion := range []string{"us-east-1", ""} {
		synctest.Test(t, func(t *testing.T) {
			cfg := fakenet.New(t, fakenet.HTTP1, fakedynamo.InMemory()).Config()
			cfg.Region = "eu-west-1"
			there := dynamodb.NewFromConfig(cfg)
			kcl := testserver.CreateTable(t, there, "leaseKey")
			cfg.Region = clientRegion
			store := dynamo.New(dynamodb.NewFromConfig(cfg), dynamo.Config{
				Table: "arn:aws:dynamodb:eu-west-1:000000000000:table/" + kcl, RosterTable: "roster",
			})
			_, err := store.Open(t.Context(), refresher.Leases, refresher.Roster)
			check.OK(t, err)

			lease := refresher.Lease{Key: "k"}
			check.OK(t, store.Create(t.Context(), roster, lease))
			check.OK(t, store.Create(t.Context(), leases, lease))
			check.OK(t, store.Transaction()(t.Context(), leases, lease, refresher.Lease{Key: "k", Counter: 1}))
			check.Equal(t, "rows in the roster table", len(testserver.Scan(t, there, "roster")), 1)
			check.Equal(t, "counter", testserver.Scan(t, there, kcl)[0]["leaseCounter"], n("1"))
		})
	}
}
