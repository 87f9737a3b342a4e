package dynamo

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/shardlease/shardlease/internal/connections"
	"github.com/shardlease/shardlease/internal/creds"
	"github.com/shardlease/shardlease/internal/guard"
	"github.com/shardlease/shardlease/internal/layout"
	"github.com/shardlease/shardlease/metrics"
	"github.com/shardlease/shardlease/refresher"
)

// Config says which table to use. Only Table is required.
type Config struct {
	// Table is the name or ARN of a native or KCL table. The region of an ARN is used
	// whatever the client's, also for the tables below if they are given by name.
	Table string
	// RosterTable is the native table that goes with a KCL table. The default is
	// Table followed by "-shardlease".
	RosterTable string
	// KCLWorkerTable is the table of worker metrics, usually APPLICATION-WorkerMetricStats,
	// of a KCL 3 application that has one. Its workers are then handed their share of the leases.
	KCLWorkerTable string
	// NoCreate makes a missing table an error.
	NoCreate bool
	// ReadOnly is for tools that only look: opening then creates nothing and
	// needs no permission to write.
	ReadOnly bool
	// SingleWriterRegion states that workers run in one region only. Without it
	// a global table with last-writer-wins replication is refused, because two
	// regions could both win one lease.
	SingleWriterRegion bool
	// Metrics receives the count of calls.
	Metrics metrics.Recorder
}

// Store keeps leases in DynamoDB.
type Store struct {
	client       *dynamodb.Client
	clientRegion string
	connections  *connections.Pool
	cfg          Config

	tables atomic.Pointer[tables] // set by Open
	date   atomic.Pointer[date]   // of the latest reply
}

// tables names the tables of an opened store.
type tables struct {
	native   string // "" until a KCL table's roster table has been opened
	kcl      string // "" unless the leases are in a KCL table
	kclName  string // the same, but never an ARN
	kclSince time.Time
}

// New returns a store that does nothing until it is opened, which a coordinator
// does once it has checked its own settings. The store keeps connections of its
// own, with the client's settings, so make one and share it.
func New(client *dynamodb.Client, cfg Config) *Store {
	cfg.Metrics = guard.Recorder(cfg.Metrics)
	if client != nil {
		client = dynamodb.New(client.Options(), func(o *dynamodb.Options) { o.Credentials = creds.RenewEarly(o.Credentials) })
	}
	s := &Store{client: client, cfg: cfg}
	if client != nil { // which Open reports
		options := client.Options()
		s.clientRegion, s.connections = options.Region, connections.New(options.HTTPClient)
	}
	return s
}

func (s *Store) locate(space refresher.Space) (layout.Location, error) {
	switch t := s.tables.Load(); {
	case t == nil, t.native == "" && space.Kind != refresher.Leases:
		return layout.Location{}, fmt.Errorf("%w use of table %q: the store has not been opened", refresher.ErrInvalid, s.cfg.Table)
	// Timed leases have nothing to do with a KCL table's one group, so keep their own.
	case t.kcl == "", space.Kind.Timed():
		return layout.Native(t.native, space), nil
	case space.Kind == refresher.Leases:
		return layout.KCL(t.kcl), nil
	default:
		return layout.BesideKCL(t.native, t.kclName, space.Kind), nil
	}
}

// Get implements [refresher.Store].
func (s *Store) Get(ctx context.Context, space refresher.Space, key string) (refresher.Lease, error) {
	at, err := s.locate(space)
	if err != nil {
		return refresher.Lease{}, err
	}
	out, err := read(ctx, s, "GetItem", at.Table, s.client.GetItem, &dynamodb.GetItemInput{
		TableName: &at.Table, Key: at.Key(key), ConsistentRead: aws.Bool(true),
	})
	if err != nil {
		return refresher.Lease{}, err
	}
	if len(out.Item) == 0 || at.Foreign(out.Item) {
		return refresher.Lease{}, fmt.Errorf("%w: %q in table %q", refresher.ErrNotFound, key, at.Table)
	}
	return layout.Decode(out.Item)
}

// Create implements [refresher.Store].
func (s *Store) Create(ctx context.Context, space refresher.Space, lease refresher.Lease) error {
	at, err := s.locate(space)
	if err != nil {
		return err
	}
	item, err := at.Encode(lease)
	if err != nil {
		return err
	}
	var e expression
	_, err = call(ctx, s, "PutItem", at.Table, s.client.PutItem, &dynamodb.PutItemInput{
		TableName: &at.Table, Item: item,
		ConditionExpression: e.absent(), ExpressionAttributeNames: e.names,
	}, once)
	return err
}

// Swap implements [refresher.Store]. It writes only the attributes that differ
// between old and next, so those it does not know are preserved.
func (s *Store) Swap(ctx context.Context, space refresher.Space, old, next refresher.Lease) error {
	u, err := s.swap(space, old, next)
	if err != nil {
		return err
	}
	_, err = call(ctx, s, "UpdateItem", *u.TableName, s.client.UpdateItem, &dynamodb.UpdateItemInput{
		TableName: u.TableName, Key: u.Key, ConditionExpression: u.ConditionExpression, UpdateExpression: u.UpdateExpression,
		ExpressionAttributeNames: u.ExpressionAttributeNames, ExpressionAttributeValues: u.ExpressionAttributeValues,
	}, once)
	return err
}

func (s *Store) swap(space refresher.Space, old, next refresher.Lease) (*types.Update, error) {
	at, err := s.locate(space)
	if err != nil {
		return nil, err
	}
	before, err := at.Encode(old)
	if err != nil {
		return nil, err
	}
	after, err := at.Encode(next)
	if err != nil {
		return nil, err
	}
	// KCL 1 knows of no pending state, and leaves an earlier one behind.
	if at.IsKCL() && next.Pending != nil && len(next.Pending.State) == 0 {
		before[layout.AttrPendingState] = layout.Text("perhaps")
	}
	// A list that another writer has voided is not in old, and would stay in the row for ever.
	if taken := next.Owner != "" && next.Owner != old.Owner; taken && space.Kind == refresher.Leases && old.Done == "" {
		before[layout.AttrDone], before[layout.AttrDoneIn] = layout.Text("perhaps"), layout.Text("perhaps")
	}
	var e expression
	condition, update := e.unchanged(old), e.update(before, after)
	return &types.Update{
		TableName: &at.Table, Key: at.Key(old.Key), ConditionExpression: condition, UpdateExpression: update,
		ExpressionAttributeNames: e.names, ExpressionAttributeValues: e.values,
	}, nil
}

// Delete implements [refresher.Store].
func (s *Store) Delete(ctx context.Context, space refresher.Space, old refresher.Lease) error {
	at, err := s.locate(space)
	if err != nil {
		return err
	}
	var e expression
	condition := e.unchanged(old)
	_, err = call(ctx, s, "DeleteItem", at.Table, s.client.DeleteItem, &dynamodb.DeleteItemInput{
		TableName: &at.Table, Key: at.Key(old.Key), ConditionExpression: condition,
		ExpressionAttributeNames: e.names, ExpressionAttributeValues: e.values,
	}, once)
	return err
}
