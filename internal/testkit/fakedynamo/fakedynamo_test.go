package fakedynamo_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/aws/smithy-go"

	"github.com/shardlease/shardlease/internal/connections"
	"github.com/shardlease/shardlease/internal/layout"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/fakedynamo"
	"github.com/shardlease/shardlease/internal/testkit/fakenet"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
)

type rig struct {
	*testing.T
	ctx    context.Context
	server *fakedynamo.Server
	client *dynamodb.Client
	table  string
}

func withRig(t *testing.T, test func(rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := rig{T: t, ctx: t.Context(), server: fakedynamo.InMemory()}
		cfg := fakenet.New(t, fakenet.HTTP1, r.server).Config()
		cfg.RetryMaxAttempts, cfg.HTTPClient = 1, connections.New(cfg.HTTPClient)
		r.client = dynamodb.NewFromConfig(cfg)
		r.table = testserver.CreateTable(t, r.client, "p", "k")
		test(r)
	})
}

func key(partition, sort string) layout.Item {
	return layout.Item{"p": layout.Text(partition), "k": layout.Text(sort)}
}

// item has the sort key 1, and is a little under so many KB.
func item(partition string, kilobytes int) layout.Item {
	it := key(partition, "1")
	it["v"] = layout.Text(strings.Repeat("x", kilobytes<<10-20))
	return it
}

func (r rig) put(it layout.Item) error {
	_, err := r.client.PutItem(r.ctx, &dynamodb.PutItemInput{TableName: &r.table, Item: it})
	return err
}

func (r rig) get(k layout.Item, consistent bool) (layout.Item, error) {
	out, err := r.client.GetItem(r.ctx, &dynamodb.GetItemInput{TableName: &r.table, Key: k, ConsistentRead: &consistent})
	if err != nil {
		return nil, err
	}
	return out.Item, nil
}

func (r rig) transact(items ...layout.Item) error {
	in := &dynamodb.TransactWriteItemsInput{}
	for _, it := range items {
		in.TransactItems = append(in.TransactItems, types.TransactWriteItem{Put: &types.Put{TableName: &r.table, Item: it}})
	}
	_, err := r.client.TransactWriteItems(r.ctx, in)
	return err
}

// code returns the reasons of a cancelled transaction, and otherwise the error's code.
func code(err error) string {
	if cancelled, ok := errors.AsType[*types.TransactionCanceledException](err); ok {
		var reasons []string
		for _, reason := range cancelled.CancellationReasons {
			reasons = append(reasons, *reason.Code)
		}
		return strings.Join(reasons, " ")
	}
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		return api.ErrorCode()
	}
	return fmt.Sprint(err)
}

func TestProvisionedTableBillsFailedConditionsAndThrottles(t *testing.T) {
	withRig(t, func(r rig) {
		r.server.Provision(r.table, 1, 5)
		check.OK(r, r.put(item("a", 3)))
		_, err := r.client.DeleteItem(r.ctx, &dynamodb.DeleteItemInput{
			TableName: &r.table, Key: key("a", "1"), ConditionExpression: aws.String("attribute_not_exists(p)"),
		})
		check.Equal(r, "delete", code(err), "ConditionalCheckFailedException")
		throttled, _ := errors.AsType[*types.ProvisionedThroughputExceededException](r.put(key("b", "1")))
		check.Equal(r, "reason", *throttled.ThrottlingReasons[0].Reason, "TableWriteProvisionedThroughputExceeded")
		check.Equal(r, "transaction", code(r.transact(key("b", "1"))), "ProvisionedThroughputExceeded")
		for _, want := range []string{"<nil>", "<nil>", "ProvisionedThroughputExceededException"} {
			_, err := r.get(key("a", "1"), false)
			check.Equal(r, "read", code(err), want)
		}
		time.Sleep(time.Second)
		check.OK(r, r.transact(key("b", "1")))
		check.Equal(r, "usage", r.server.TakeUsage(r.table), fakedynamo.Usage{ReadUnits: 1, WriteUnits: 3 + 3 + 2, Throttled: 3})
	})
}

func TestOnDemandTableThrottlesAHotPartitionKeyAlone(t *testing.T) {
	withRig(t, func(r rig) {
		for range 3 {
			check.OK(r, r.put(item("hot", 400)))
		}
		throttled, _ := errors.AsType[*types.ThrottlingException](r.put(key("hot", "2")))
		check.Equal(r, "reason", *throttled.ThrottlingReasons[0].Reason, "TableWriteKeyRangeThroughputExceeded")
		check.Equal(r, "transaction", code(r.transact(key("cold", "1"), key("hot", "2"))), "None ThrottlingError")
		check.OK(r, r.put(key("cold", "1")))
	})
}

func TestOnlyEventualReadsAreStaleAndOnlyForAWhile(t *testing.T) {
	withRig(t, func(r rig) {
		staleReads := func(consistent bool) (stale int) {
			for range 6 {
				it, err := r.get(key("a", "1"), consistent)
				check.OK(r, err)
				if it["v"] == nil {
					stale++
				}
			}
			return stale
		}
		check.OK(r, r.put(key("a", "1")))
		time.Sleep(time.Second)
		check.OK(r, r.put(item("a", 1)))
		check.Equal(r, "consistent", staleReads(true), 0)
		check.Equal(r, "eventual", staleReads(false), 2)
		time.Sleep(time.Second)
		check.Equal(r, "later", staleReads(false), 0)
	})
}

func TestPagesAreCutShortOrEmptyAndMissNothing(t *testing.T) {
	withRig(t, func(r rig) {
		for n := range 10 {
			check.OK(r, r.put(item(fmt.Sprint(n), 110)))
		}
		check.OK(r, r.put(key("z", "1")))
		lengths := map[int]bool{}
		for range 3 {
			total := 0
			pages := dynamodb.NewScanPaginator(r.client, &dynamodb.ScanInput{TableName: &r.table, ConsistentRead: aws.Bool(true)})
			for pages.HasMorePages() {
				page, err := pages.NextPage(r.ctx)
				check.OK(r, err)
				total += len(page.Items)
				if pages.HasMorePages() {
					lengths[len(page.Items)] = true
				}
			}
			check.Equal(r, "items", total, 11)
		}
		check.Equal(r, "lengths of pages that were not the last", slices.Sorted(maps.Keys(lengths)), []int{0, 6, 10})
	})
}

func TestTransactionKeepsOtherWritesOffItsItems(t *testing.T) {
	withRig(t, func(r rig) {
		first := make(chan error)
		go func() { first <- r.transact(key("a", "1")) }()
		synctest.Wait()
		check.Equal(r, "plain write", code(r.put(key("a", "1"))), "TransactionConflictException")
		check.Equal(r, "transaction", code(r.transact(key("a", "2"), key("a", "1"))), "None TransactionConflict")
		check.OK(r, <-first)
		check.OK(r, r.put(key("a", "1")))
	})
}

func TestRequestsPastALimitAreRefused(t *testing.T) {
	withRig(t, func(r rig) {
		conditional := func(condition string, names map[string]string) error {
			_, err := r.client.PutItem(r.ctx, &dynamodb.PutItemInput{
				TableName: &r.table, Item: key("a", "1"), ConditionExpression: &condition, ExpressionAttributeNames: names,
			})
			return err
		}
		var many []layout.Item
		for n := range 101 {
			many = append(many, key("a", fmt.Sprint(n)))
		}
		for words, err := range map[string]error{
			"item is too large":     r.put(item("a", 401)),
			"key p has 0 bytes":     r.put(key("", "1")),
			"key k has 1025 bytes":  r.put(key("a", strings.Repeat("k", 1025))),
			"#p is unused":          conditional("attribute_not_exists(#pp)", map[string]string{"#p": "p", "#pp": "p"}),
			"reserved word":         conditional("attribute_not_exists(owner)", nil),
			"redundant parentheses": conditional("((p = k))", nil),
			"expression has":        conditional("p = k"+strings.Repeat(" ", 4096), nil),
			"101 actions":           r.transact(many...),
			"two actions on one":    r.transact(many[0], many[0]),
		} {
			check.Contains(r, fmt.Sprint(err), "ValidationException", words)
		}
	})
}

func TestNewTableIsUnknownAndThenBeingCreated(t *testing.T) {
	withRig(t, func(r rig) {
		old, err := r.client.DescribeTable(r.ctx, &dynamodb.DescribeTableInput{TableName: &r.table})
		check.OK(r, err)
		r.table = "new"
		_, err = r.client.CreateTable(r.ctx, &dynamodb.CreateTableInput{
			TableName: &r.table, BillingMode: types.BillingModePayPerRequest, KeySchema: old.Table.KeySchema,
			AttributeDefinitions: []types.AttributeDefinition{
				{AttributeName: aws.String("p"), AttributeType: "S"}, {AttributeName: aws.String("k"), AttributeType: "S"},
			},
		})
		check.OK(r, err)
		_, err = r.client.DescribeTable(r.ctx, &dynamodb.DescribeTableInput{TableName: &r.table})
		check.Equal(r, "at once", code(err), "ResourceNotFoundException")
		time.Sleep(30 * time.Millisecond)
		creating, err := r.client.DescribeTable(r.ctx, &dynamodb.DescribeTableInput{TableName: &r.table})
		check.OK(r, err)
		check.Equal(r, "status", creating.Table.TableStatus, types.TableStatusCreating)
		check.Equal(r, "a write", code(r.put(key("a", "1"))), "ResourceNotFoundException")
	})
}

func TestRegionAndCredentialsAreChecked(t *testing.T) {
	withRig(t, func(r rig) {
		name := r.table
		r.table = "arn:aws:dynamodb:eu-west-1:000000000000:table/" + name
		check.Equal(r, "another region's", code(r.put(key("a", "1"))), "ResourceNotFoundException")
		r.table = "arn:aws:dynamodb:us-east-1:000000000000:table/" + name
		r.server.Expire("test", time.Now().Add(time.Minute))
		check.OK(r, r.put(key("a", "1")))
		time.Sleep(time.Minute)
		check.Equal(r, "later", code(r.put(key("a", "1"))), "ExpiredTokenException")
	})
}
