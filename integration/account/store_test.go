package account

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"

	"github.com/shardlease/shardlease/internal/batch"
	"github.com/shardlease/shardlease/internal/layout"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/refresher"
	"github.com/shardlease/shardlease/refresher/storetest"
)

// testStore runs the store suite. Each of its tests needs an empty store, and
// emptying a table is much quicker than creating one.
func testStore(t *testing.T, r resources, table string) {
	store := openStore(t, r, table)
	storetest.Run(t, func(t *testing.T) refresher.Store {
		if table == r.kclTable {
			empty(t, r, r.kclTable, layout.AttrKey)
			empty(t, r, r.rosterTable, layout.AttrSpace+", "+layout.AttrKey)
		} else {
			empty(t, r, table, layout.AttrSpace+", "+layout.AttrKey)
		}
		return patientStore{store}
	})
}

func empty(t *testing.T, r resources, table, keyAttributes string) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	pages := dynamodb.NewScanPaginator(r.dynamo, &dynamodb.ScanInput{
		TableName: &table, ProjectionExpression: &keyAttributes, ConsistentRead: aws.Bool(true),
	})
	for pages.HasMorePages() {
		var page *dynamodb.ScanOutput
		check.OK(t, persist(ctx, patience, func(ctx context.Context) (err error) {
			page, err = pages.NextPage(ctx)
			return err
		}))
		check.OK(t, batch.Each(page.Items, func(key layout.Item) error {
			return persist(ctx, patience, func(ctx context.Context) error {
				_, err := r.dynamo.DeleteItem(ctx, &dynamodb.DeleteItemInput{TableName: &table, Key: key})
				return err
			})
		}))
	}
}

// A patientStore repeats a write that was throttled, and so did not happen. The store leaves that to
// its caller, and emptying a table of large rows can use up the capacity that the next test needs.
type patientStore struct{ refresher.Store }

func (s patientStore) Create(ctx context.Context, space refresher.Space, lease refresher.Lease) error {
	return outwaitThrottle(ctx, func() error { return s.Store.Create(ctx, space, lease) })
}

func (s patientStore) Swap(ctx context.Context, space refresher.Space, old, next refresher.Lease) error {
	return outwaitThrottle(ctx, func() error { return s.Store.Swap(ctx, space, old, next) })
}

func (s patientStore) Delete(ctx context.Context, space refresher.Space, old refresher.Lease) error {
	return outwaitThrottle(ctx, func() error { return s.Store.Delete(ctx, space, old) })
}

func outwaitThrottle(ctx context.Context, write func() error) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	backoff := pace.Backoff{Min: 100 * time.Millisecond, Max: 2 * time.Second}
	for {
		err := write()
		if !errors.Is(err, refresher.ErrThrottled) || !backoff.Wait(ctx) {
			return err
		}
	}
}
