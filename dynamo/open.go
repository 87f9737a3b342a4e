package dynamo

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"

	"github.com/shardlease/shardlease/internal/batch"
	"github.com/shardlease/shardlease/internal/layout"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/refresher"
)

// Open implements [refresher.Store]. It creates a missing table, refuses an
// unfit one, and tries each action once, so that a missing permission is named
// now and not in the middle of a failover.
func (s *Store) Open(ctx context.Context, kinds ...refresher.Kind) (refresher.Traits, error) {
	// Timed leases and machine ids begin with a write, which shows a denial as well as a billed probe would.
	probeWrites := !slices.Contains(kinds, refresher.Resources) && !slices.Contains(kinds, refresher.Machines)
	if s.tables.Load() == nil {
		table, err := s.openTable(ctx, s.cfg.Table, probeWrites)
		if err != nil {
			return refresher.Traits{}, err
		}
		found := &tables{native: s.cfg.Table}
		if table.KCL {
			found = &tables{kcl: s.cfg.Table, kclName: table.Name, kclSince: table.Since}
		}
		s.tables.CompareAndSwap(nil, found)
	}
	t := *s.tables.Load()
	if t.native == "" && slices.ContainsFunc(kinds, func(kind refresher.Kind) bool { return kind != refresher.Leases }) {
		t.native = s.rosterTable()
		table, err := s.openTable(ctx, t.native, probeWrites)
		if table.KCL {
			err = s.errKCLRoster()
		}
		if err != nil {
			return refresher.Traits{}, err
		}
		s.tables.Store(&t)
	}
	return refresher.Traits{KCL: t.kcl != "", Created: t.kclSince}, nil
}

func (s *Store) openTable(ctx context.Context, table string, probeWrites bool) (Table, error) {
	opened, err := s.prepareTable(ctx, table)
	if err != nil || s.cfg.ReadOnly {
		return opened, err
	}
	at := layout.Native(table, refresher.Space{Kind: "probe"})
	if opened.KCL {
		at = layout.KCL(table)
	}
	// A new table can be active and still unknown to the data plane.
	backoff := pace.Backoff{Min: 100 * time.Millisecond, Max: time.Second}
	for attempt := 1; ; attempt++ {
		if err = s.probe(ctx, at, probeWrites); !errors.Is(err, refresher.ErrTable) || attempt == 10 || !backoff.Wait(ctx) {
			return opened, err
		}
	}
}

// probe tries every action, the writes under a condition that cannot hold.
func (s *Store) probe(ctx context.Context, at layout.Location, withWrites bool) error {
	key := at.Key("probe")
	var e expression
	never := e.impossible()
	tries := []func() error{
		func() error {
			_, _, err := s.page(ctx, at, pageRequest{limit: aws.Int32(1)})
			return err
		},
		func() error {
			_, err := read(ctx, s, "GetItem", at.Table, s.client.GetItem, &dynamodb.GetItemInput{TableName: &at.Table, Key: key})
			return err
		},
	}
	writes := []func() error{
		func() error {
			_, err := call(ctx, s, "PutItem", at.Table, s.client.PutItem, &dynamodb.PutItemInput{
				TableName: &at.Table, Item: key, ConditionExpression: never, ExpressionAttributeNames: e.names})
			return err
		},
		func() error {
			_, err := call(ctx, s, "UpdateItem", at.Table, s.client.UpdateItem, &dynamodb.UpdateItemInput{
				TableName: &at.Table, Key: key, UpdateExpression: aws.String("REMOVE #" + layout.AttrCounter),
				ConditionExpression: never, ExpressionAttributeNames: e.names})
			return err
		},
		func() error {
			_, err := call(ctx, s, "DeleteItem", at.Table, s.client.DeleteItem, &dynamodb.DeleteItemInput{
				TableName: &at.Table, Key: key, ConditionExpression: never, ExpressionAttributeNames: e.names})
			return err
		},
	}
	if withWrites {
		tries = append(tries, writes...)
	}
	return batch.Each(tries, func(try func() error) error {
		err := try()
		// A throttle is no denial, and must not keep a worker from joining a table that is short of capacity.
		if errors.Is(err, refresher.ErrConflict) || errors.Is(err, refresher.ErrThrottled) {
			return nil
		}
		return err
	})
}
