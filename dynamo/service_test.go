package dynamo_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/smithy-go"

	"github.com/shardlease/shardlease/dynamo"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
	"github.com/shardlease/shardlease/refresher"
)

// These tests script what DynamoDB is documented to do and emulators do not.

var roster = refresher.Space{Kind: refresher.Roster, Group: "g"}

func describe(status, more string) (int, string) {
	return 200, `{"Table":{"TableName":"leases","TableStatus":"` + status + `",` + more + `
		"KeySchema":[{"AttributeName":"leaseSpace","KeyType":"HASH"},{"AttributeName":"leaseKey","KeyType":"RANGE"}],
		"AttributeDefinitions":[{"AttributeName":"leaseKey","AttributeType":"S"},{"AttributeName":"leaseSpace","AttributeType":"S"}]}}`
}

// healthy is an empty native table.
func healthy(operation, _ string) (int, string) {
	switch operation {
	case "DescribeTable":
		return describe("ACTIVE", "")
	case "GetItem", "Query":
		return 200, "{}"
	}
	return testserver.Fault("ConditionalCheckFailedException")
}

func scripted(cfg dynamo.Config, script testserver.Script) *dynamo.Store {
	cfg.Table = "leases"
	return dynamo.New(dynamodb.NewFromConfig(script.Config()), cfg)
}

// opened returns a store that follows the script once it has been opened.
func opened(t *testing.T, script testserver.Script) *dynamo.Store {
	current := testserver.Script(healthy)
	store := scripted(dynamo.Config{}, func(operation, request string) (int, string) { return current(operation, request) })
	_, err := store.Open(t.Context())
	check.OK(t, err)
	current = script
	return store
}

func TestErrorsAreSortedAndWritesAreSentOnce(t *testing.T) {
	kinds := []error{refresher.ErrThrottled, refresher.ErrTable, refresher.ErrDenied, refresher.ErrUnavailable, refresher.ErrConflict}
	for code, want := range map[string]error{
		"ProvisionedThroughputExceededException": refresher.ErrThrottled,
		"ThrottlingException":                    refresher.ErrThrottled,
		"RequestLimitExceeded":                   refresher.ErrThrottled,
		"ResourceNotFoundException":              refresher.ErrTable,
		"AccessDeniedException":                  refresher.ErrDenied,
		"UnrecognizedClientException":            refresher.ErrDenied,
		"InternalServerError":                    refresher.ErrUnavailable,
		"TransactionConflictException":           refresher.ErrUnavailable,
		"ReplicatedWriteConflictException":       refresher.ErrUnavailable,
		"ConditionalCheckFailedException":        refresher.ErrConflict,
	} {
		synctest.Test(t, func(t *testing.T) {
			requests := 0
			store := opened(t, func(string, string) (int, string) {
				requests++
				return testserver.Fault(code)
			})
			lease := refresher.Lease{Key: "k"}
			for _, err := range []error{
				store.Create(t.Context(), leases, lease), store.Swap(t.Context(), leases, lease, lease), store.Delete(t.Context(), leases, lease),
			} {
				for _, kind := range kinds {
					check.Equal(t, fmt.Sprintf("%s is %q", code, kind), errors.Is(err, kind), errors.Is(want, kind))
				}
				api, _ := errors.AsType[smithy.APIError](err)
				check.Equal(t, "the SDK's error", api.ErrorCode(), code)
				check.Contains(t, err.Error(), `table "leases"`)
			}
			check.Equal(t, "requests", requests, 3)
		})
	}
}

func TestACallThatHangsTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, err := opened(t, func(string, string) (int, string) { return 0, "" }).Get(t.Context(), leases, "k")
		check.Is(t, err, refresher.ErrUnavailable)
		check.Is(t, err, context.DeadlineExceeded)
	})
}

func TestListingGoesOnPastAnEmptyPageAndFailsWithAnyPage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		last := func() (int, string) { return 200, `{"Items":[{"leaseKey":{"S":"k"},"leaseCounter":{"N":"0"}}]}` }
		store := opened(t, func(_, request string) (int, string) {
			if !strings.Contains(request, "ExclusiveStartKey") {
				return 200, `{"Items":[],"LastEvaluatedKey":{"leaseKey":{"S":"j"}}}`
			}
			return last()
		})
		listing, err := store.List(t.Context(), roster, refresher.Eventual)
		check.OK(t, err)
		check.Equal(t, "leases", listing.Leases, []refresher.Lease{{Key: "k"}})

		last = func() (int, string) { return testserver.Fault("InternalServerError") }
		_, err = store.List(t.Context(), roster, refresher.Eventual)
		check.Is(t, err, refresher.ErrUnavailable)
	})
}

func TestOpenWaitsOutTheCreationOfATable(t *testing.T) {
	for name, created := range map[string]func() (int, string){
		"it wins the race":  func() (int, string) { return 200, "{}" },
		"it loses the race": func() (int, string) { return testserver.Fault("ResourceInUseException") },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var describes, creates, gets atomic.Int32
				store := scripted(dynamo.Config{}, func(operation, request string) (int, string) {
					switch {
					case operation == "CreateTable":
						creates.Add(1)
						check.Contains(t, request, "PAY_PER_REQUEST")
						return created()
					case operation == "DescribeTable" && describes.Add(1) <= 3, operation == "GetItem" && gets.Add(1) <= 2:
						return testserver.Fault("ResourceNotFoundException")
					case operation == "DescribeTable" && describes.Load() <= 20:
						return describe("CREATING", "")
					}
					return healthy(operation, request)
				})
				_, err := store.Open(t.Context())
				check.OK(t, err)
				check.Equal(t, "creates and describes", []int32{creates.Load(), describes.Load()}, []int32{1, 21})
			})
		})
	}
}

func TestTableStatesAndGlobalTables(t *testing.T) {
	const replicas = `"Replicas":[{"RegionName":"eu-west-1"}],`
	for _, c := range []struct {
		status, more string
		cfg          dynamo.Config
		refusal      string
	}{
		{status: "UPDATING"},
		{status: "DELETING", refusal: "DELETING"},
		{status: "ACTIVE", more: replicas, refusal: "SingleWriterRegion"},
		{status: "ACTIVE", more: replicas + `"MultiRegionConsistency":"EVENTUAL",`, refusal: "two regions"},
		{status: "ACTIVE", more: `"GlobalTableVersion":"2017.11.29",`, refusal: "global table"},
		{status: "ACTIVE", more: replicas + `"MultiRegionConsistency":"STRONG",`},
		{status: "ACTIVE", more: `"GlobalTableVersion":"2019.11.21","Replicas":[{"RegionName":"us-east-1"}],`},
		{status: "ACTIVE", more: `"GlobalTableVersion":"2019.11.21",`},
		{status: "ACTIVE", more: replicas + `"TableArn":"arn:aws:dynamodb:eu-west-1:000000000000:table/leases",`},
		{status: "ACTIVE", more: `"Replicas":[{"RegionName":"us-east-1"},{"RegionName":"eu-west-1"}],`, refusal: "two regions"},
		{status: "ACTIVE", more: replicas, cfg: dynamo.Config{SingleWriterRegion: true}},
		{status: "ACTIVE", more: replicas, cfg: dynamo.Config{ReadOnly: true}},
	} {
		_, err := scripted(c.cfg, func(operation, request string) (int, string) {
			if operation == "DescribeTable" {
				return describe(c.status, c.more)
			}
			return healthy(operation, request)
		}).Open(t.Context())
		if c.refusal == "" {
			check.OK(t, err)
		} else {
			check.Is(t, err, refresher.ErrTable, c.refusal)
		}
	}
}

func TestDeniedActionIsNamedOnOpening(t *testing.T) {
	for _, denied := range []string{"DescribeTable", "GetItem", "Query", "PutItem", "UpdateItem", "DeleteItem"} {
		script := func(operation, request string) (int, string) {
			if operation == denied {
				return testserver.Fault("AccessDeniedException")
			}
			return healthy(operation, request)
		}
		_, err := scripted(dynamo.Config{}, script).Open(t.Context())
		check.Is(t, err, refresher.ErrDenied, "dynamodb:"+denied)

		_, err = scripted(dynamo.Config{ReadOnly: true}, script).Open(t.Context())
		check.Equal(t, "a reader is refused for "+denied, err != nil, denied == "DescribeTable")
	}
}

func TestThrottledReadIsReportedAsThatAndNotAsATimeOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := opened(t, func(string, string) (int, string) { return testserver.Fault("ThrottlingException") })
		for range 10 {
			_, err := refresher.New(store, leases, refresher.MinDuration/4).Get(t.Context(), "k")
			check.Is(t, err, refresher.ErrThrottled)
		}
	})
}

func TestOpeningForTimedLeasesOrMachineIDsWritesNothing(t *testing.T) {
	for _, kind := range []refresher.Kind{refresher.Resources, refresher.Machines} {
		_, err := scripted(dynamo.Config{}, func(operation, request string) (int, string) {
			if strings.HasSuffix(operation, "Item") && operation != "GetItem" {
				t.Errorf("opening for %s called %s", kind, operation)
			}
			return healthy(operation, request)
		}).Open(t.Context(), kind)
		check.OK(t, err)
	}
}
