package dynamo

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

// format is the version of what is stored; docs/table-format.md describes it.
const format = 1

const (
	attrSpace   = "leaseSpace"
	attrKey     = "leaseKey"
	attrOwner   = "leaseOwner"
	attrCounter = "leaseCounter"
	attrFormat  = "format"
)

type item = map[string]types.AttributeValue

func text(s string) types.AttributeValue { return &types.AttributeValueMemberS{Value: s} }

// row is a lease as stored. Where KCL has an attribute, its name and type are KCL's.
type row struct {
	Key         string   `dynamodbav:"leaseKey"`
	Owner       string   `dynamodbav:"leaseOwner,omitempty"`
	Counter     *int64   `dynamodbav:"leaseCounter"`
	Switches    *int64   `dynamodbav:"ownerSwitchesSinceCheckpoint,omitempty"`
	Parents     []string `dynamodbav:"parentShardId,stringset,omitempty"`
	Position    string   `dynamodbav:"checkpoint,omitempty"`
	SubSequence *int64   `dynamodbav:"checkpointSubSequenceNumber,omitempty"`

	Format  int               `dynamodbav:"format"`
	WriteID string            `dynamodbav:"writeId,omitempty"`
	Time    *time.Time        `dynamodbav:"checkpointTime,omitempty"`
	Retired bool              `dynamodbav:"retired,omitempty"`
	Fields  map[string]string `dynamodbav:"appFields,omitempty"`
	Worker  *workerRow        `dynamodbav:"worker,omitempty"`
}

// workerRow has short names because every worker reads every one each second,
// and pays by the byte.
type workerRow struct {
	State     string    `dynamodbav:"state"`
	Millis    int64     `dynamodbav:"ms"`
	Prefix    string    `dynamodbav:"pre,omitempty"`
	Exclusive bool      `dynamodbav:"excl,omitempty"`
	Full      bool      `dynamodbav:"full,omitempty"`
	Held      int       `dynamodbav:"held,omitempty"`
	Digest    uint32    `dynamodbav:"sum,omitempty"`
	Mark      int64     `dynamodbav:"mark,omitempty"`
	Wants     []wantRow `dynamodbav:"wants,omitempty"`
	Total     *int      `dynamodbav:"total,omitempty"`
	Suspects  []string  `dynamodbav:"suspects,omitempty"`
	Unwanted  []string  `dynamodbav:"unwanted,omitempty"`
}

type wantRow struct {
	Key    string `dynamodbav:"key"`
	Holder string `dynamodbav:"of"`
}

func (at location) encode(l refresher.Lease) (item, error) {
	r := row{
		Key: l.Key, Owner: l.Owner, Counter: &l.Counter, Position: l.Checkpoint.Position,
		Format: format, WriteID: l.WriteID, Retired: l.Retired, Worker: encodeWorker(l.Worker),
	}
	// KCL cannot read a lease without these. In our own tables a zero is left out.
	if at.partitions == 0 || l.OwnerSwitches != 0 {
		r.Switches = &l.OwnerSwitches
	}
	if at.partitions == 0 || l.Checkpoint.SubSequence != 0 {
		r.SubSequence = &l.Checkpoint.SubSequence
	}
	if !l.Checkpoint.Time.IsZero() {
		r.Time = aws.Time(l.Checkpoint.Time.UTC())
	}
	if len(l.Parents) > 0 { // DynamoDB has no empty set
		r.Parents = l.Parents
	}
	if len(l.Fields) > 0 {
		r.Fields = l.Fields
	}
	it, err := attributevalue.MarshalMap(r)
	if err != nil {
		return nil, fmt.Errorf("%w lease %q: %w", refresher.ErrInvalid, l.Key, err)
	}
	maps.Copy(it, at.key(l.Key))
	return it, nil
}

func encodeWorker(w refresher.Worker) *workerRow {
	if w.State == "" {
		return nil
	}
	r := &workerRow{
		// Rounded up: others must never wait less than the worker counts on.
		State: string(w.State), Millis: (w.Duration + time.Millisecond - 1).Milliseconds(),
		Prefix: w.Prefix, Exclusive: w.Exclusive, Full: w.Full, Held: w.Held, Digest: w.Digest, Mark: w.Mark,
		Suspects: w.Suspects, Unwanted: w.Unwanted,
	}
	for _, want := range w.Wants {
		r.Wants = append(r.Wants, wantRow(want))
	}
	if w.Leads {
		r.Total = &w.Total
	}
	return r
}

func decode(it item) (refresher.Lease, error) {
	// The version comes first, because a later format may not parse as this one.
	if n, ok := it[attrFormat].(*types.AttributeValueMemberN); ok {
		if version, _ := strconv.Atoi(n.Value); version > format {
			return refresher.Lease{}, fmt.Errorf("%w: %q has format %d and this release reads format %d; upgrade shardlease",
				refresher.ErrNewerFormat, keyOf(it), version, format)
		}
	}
	var r row
	err := attributevalue.UnmarshalMap(it, &r)
	if err == nil {
		err = r.check(it)
	}
	if err != nil {
		return refresher.Lease{}, fmt.Errorf("%w %q: %w", refresher.ErrUnreadable, keyOf(it), err)
	}
	slices.Sort(r.Parents)
	return refresher.Lease{
		Key: r.Key, Owner: r.Owner, Counter: *r.Counter, WriteID: r.WriteID,
		OwnerSwitches: aws.ToInt64(r.Switches), Parents: r.Parents, Retired: r.Retired,
		Progress: refresher.Progress{
			Checkpoint: refresher.Checkpoint{Position: r.Position, SubSequence: aws.ToInt64(r.SubSequence), Time: aws.ToTime(r.Time)},
			Fields:     r.Fields,
		},
		Worker: r.Worker.decode(),
	}, nil
}

// check refuses what parses but would make every condition on the row fail, or
// a worker expire at once.
func (r row) check(it item) error {
	if _, isNumber := it[attrCounter].(*types.AttributeValueMemberN); !isNumber || r.Counter == nil {
		return errors.New(attrCounter + " is missing or not a number")
	}
	if _, isText := it[attrOwner].(*types.AttributeValueMemberS); it[attrOwner] != nil && (!isText || r.Owner == "") {
		return errors.New(attrOwner + " is empty or not a string; remove the attribute to free the lease")
	}
	if w := r.Worker; w != nil && (w.State == "" || w.Millis <= 0 || w.Millis > refresher.MaxDuration.Milliseconds()) {
		return errors.New("worker has no state, or a duration out of range")
	}
	return nil
}

func (r *workerRow) decode() refresher.Worker {
	if r == nil {
		return refresher.Worker{}
	}
	w := refresher.Worker{
		State: refresher.State(r.State), Duration: time.Duration(r.Millis) * time.Millisecond,
		Prefix: r.Prefix, Exclusive: r.Exclusive, Full: r.Full, Held: r.Held, Digest: r.Digest, Mark: r.Mark,
		Leads: r.Total != nil, Total: aws.ToInt(r.Total), Suspects: r.Suspects, Unwanted: r.Unwanted,
	}
	for _, want := range r.Wants {
		w.Wants = append(w.Wants, refresher.Want(want))
	}
	return w
}
