package layout

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/feature/dynamodb/attributevalue"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/shardlease/shardlease/refresher"
)

// format is the version of what is stored.
const format = 1

// row is a lease as stored. Where KCL has an attribute, its name and type are KCL's.
type row struct {
	Key          string   `dynamodbav:"leaseKey"`
	Owner        string   `dynamodbav:"leaseOwner,omitempty"`
	Counter      *int64   `dynamodbav:"leaseCounter"`
	Switches     *int64   `dynamodbav:"ownerSwitchesSinceCheckpoint,omitempty"`
	Parents      []string `dynamodbav:"parentShardId,stringset,omitempty"`
	Position     string   `dynamodbav:"checkpoint,omitempty"`
	SubSequence  *int64   `dynamodbav:"checkpointSubSequenceNumber,omitempty"`
	Pending      string   `dynamodbav:"pendingCheckpoint,omitempty"`
	PendingSub   *int64   `dynamodbav:"pendingCheckpointSubSequenceNumber,omitempty"`
	PendingState []byte   `dynamodbav:"pendingCheckpointState,omitempty"`
	kclRow
	doneRow

	Format  int               `dynamodbav:"format"`
	WriteID string            `dynamodbav:"writeId,omitempty"`
	Time    *time.Time        `dynamodbav:"checkpointTime,omitempty"`
	Epoch   int32             `dynamodbav:"checkpointEpoch,omitempty"`
	Prefix  int               `dynamodbav:"prefixLen,omitempty"`
	For     string            `dynamodbav:"releasedFor,omitempty"`
	Idle    *time.Time        `dynamodbav:"idleUntil,omitempty"`
	Created *time.Time        `dynamodbav:"created,omitempty"`
	Stored  *time.Time        `dynamodbav:"checkpointedAt,omitempty"`
	Retired bool              `dynamodbav:"retired,omitempty"`
	Load    int64             `dynamodbav:"load,omitempty"`
	Fields  map[string]string `dynamodbav:"appFields,omitempty"`
	Worker  *workerRow        `dynamodbav:"worker,omitempty"`
	Timed   *timedRow         `dynamodbav:"timed,omitempty"`
	Take    []wantRow         `dynamodbav:"take,omitempty"`
	Ask     []wantRow         `dynamodbav:"ask,omitempty"`
}

// Encode returns a lease's item, key included.
func (at Location) Encode(l refresher.Lease) (Item, error) {
	r := row{
		Key: l.Key, Owner: l.Owner, Counter: &l.Counter, Position: l.Checkpoint.Position, Epoch: l.Checkpoint.Epoch,
		Format: format, WriteID: l.WriteID, Prefix: l.PrefixLen, For: l.ReleasedFor, Retired: l.Retired, Load: l.Load,
		Worker: encodeWorker(l.Worker), Timed: encodeTimed(l.Timed),
	}
	if l.Order != nil {
		r.Take, r.Ask = convert(l.Order.Take, encodeWant), convert(l.Order.Ask, encodeWant)
	}
	if l.OwnerSwitches != 0 {
		r.Switches = &l.OwnerSwitches
	}
	if l.Checkpoint.SubSequence != 0 {
		r.SubSequence = &l.Checkpoint.SubSequence
	}
	r.Time, r.Idle, r.Created = instant(l.Checkpoint.Time), instant(l.Checkpoint.IdleUntil), instant(l.Checkpoint.Created)
	r.Stored = instant(l.CheckpointedAt)
	if p := l.Pending; p != nil {
		r.Pending, r.PendingSub, r.PendingState = p.Position, &p.SubSequence, append([]byte(nil), p.State...)
	}
	if len(l.Parents) > 0 { // DynamoDB has no empty set
		r.Parents = l.Parents
	}
	if len(l.Fields) > 0 {
		r.Fields = l.Fields
	}
	r.setDone(l.Done)
	if at.IsKCL() {
		r.forKCL(l)
	}
	it, err := attributevalue.MarshalMap(r)
	if err != nil {
		return nil, fmt.Errorf("%w lease %q: %w", refresher.ErrInvalid, l.Key, err)
	}
	maps.Copy(it, at.Key(l.Key))
	return it, nil
}

// Decode returns an item's lease, or a [refresher.ErrUnreadable].
func Decode(it Item) (refresher.Lease, error) {
	// The version comes first, because a later format may not parse as this one.
	if n, ok := it["format"].(*types.AttributeValueMemberN); ok {
		if version, _ := strconv.Atoi(n.Value); version > format {
			return refresher.Lease{}, fmt.Errorf("%w: %q has format %d and this release reads format %d; upgrade shardlease",
				refresher.ErrNewerFormat, KeyOf(it), version, format)
		}
	}
	var r row
	err := attributevalue.UnmarshalMap(it, &r)
	if err == nil {
		err = r.check(it)
	}
	if err != nil {
		return refresher.Lease{}, fmt.Errorf("%w %q: %w", refresher.ErrUnreadable, KeyOf(it), err)
	}
	r.fromKCL()
	slices.Sort(r.Parents)
	var pending *refresher.Pending
	if r.Pending != "" {
		pending = &refresher.Pending{Position: r.Pending, SubSequence: aws.ToInt64(r.PendingSub), State: r.PendingState}
	}
	var order *refresher.Order
	if len(r.Take)+len(r.Ask) > 0 {
		order = &refresher.Order{Take: convert(r.Take, wantRow.decode), Ask: convert(r.Ask, wantRow.decode)}
	}
	return refresher.Lease{
		Key: r.Key, PrefixLen: r.Prefix, Owner: r.Owner, ReleasedFor: r.For, Counter: *r.Counter, WriteID: r.WriteID,
		OwnerSwitches: aws.ToInt64(r.Switches), Parents: r.Parents, Retired: r.Retired, Load: r.Load,
		HandoffFrom: r.HandoffFrom, HashRange: refresher.HashRange{First: r.FirstHash, Last: r.LastHash}, CheckpointedAt: aws.ToTime(r.Stored),
		Progress: refresher.Progress{
			Checkpoint: refresher.Checkpoint{
				Position: r.Position, SubSequence: aws.ToInt64(r.SubSequence), Epoch: r.Epoch,
				Time: aws.ToTime(r.Time), IdleUntil: aws.ToTime(r.Idle), Created: aws.ToTime(r.Created),
			},
			Pending: pending,
			Done:    r.done(),
			Fields:  r.Fields,
		},
		Worker: r.Worker.decode(),
		Order:  order,
		Timed:  r.Timed.decode(),
	}, nil
}

// check refuses what parses but would make every condition on the row fail.
func (r row) check(it Item) error {
	if _, isNumber := it[AttrCounter].(*types.AttributeValueMemberN); !isNumber || r.Counter == nil {
		return errors.New(AttrCounter + " is missing or not a number")
	}
	if _, isText := it[AttrOwner].(*types.AttributeValueMemberS); it[AttrOwner] != nil && (!isText || r.Owner == "") {
		return errors.New(AttrOwner + " is empty or not a string; remove the attribute to free the lease")
	}
	if _, unnamed := r.Fields[""]; unnamed {
		return errors.New("an application field has no name")
	}
	if r.Load < 0 {
		return errors.New("load is negative")
	}
	return errors.Join(r.Worker.check(), r.Timed.check())
}

func instant(t time.Time) *time.Time {
	if t.IsZero() {
		return nil
	}
	return new(t.UTC())
}

func convert[From, To any](list []From, one func(From) To) (converted []To) {
	for _, element := range list {
		converted = append(converted, one(element))
	}
	return converted
}
