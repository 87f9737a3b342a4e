package dynamo

import (
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/shardlease/shardlease/internal/layout"
	"github.com/shardlease/shardlease/refresher"
)

// An expression collects the placeholders of one request. Every name and value
// goes through one, and none is left unused, which DynamoDB would refuse.
type expression struct {
	names  map[string]string
	values layout.Item
}

func (e *expression) name(attribute string) string {
	if e.names == nil {
		e.names = map[string]string{}
	}
	e.names["#"+attribute] = attribute
	return "#" + attribute
}

func (e *expression) equal(attribute string, value types.AttributeValue) string {
	if e.values == nil {
		e.values = layout.Item{}
	}
	placeholder := ":v" + strconv.Itoa(len(e.values))
	e.values[placeholder] = value
	return e.name(attribute) + " = " + placeholder
}

func (e *expression) absent() *string {
	return aws.String("attribute_not_exists(" + e.name(layout.AttrKey) + ")")
}

// impossible is a condition that no row meets.
func (e *expression) impossible() *string {
	return aws.String(*e.absent() + " AND attribute_exists(" + e.name(layout.AttrCounter) + ")")
}

// unchanged also fails on a missing row, so an update never creates half of one.
func (e *expression) unchanged(old refresher.Lease) *string {
	counter := e.equal(layout.AttrCounter, &types.AttributeValueMemberN{Value: strconv.FormatInt(old.Counter, 10)})
	if old.Owner == "" {
		return aws.String(counter + " AND attribute_not_exists(" + e.name(layout.AttrOwner) + ")")
	}
	return aws.String(counter + " AND " + e.equal(layout.AttrOwner, layout.Text(old.Owner)))
}

func (e *expression) update(before, after layout.Item) *string {
	var set, remove []string
	for _, attribute := range slices.Sorted(maps.Keys(after)) {
		if attribute == layout.AttrCounter || !reflect.DeepEqual(before[attribute], after[attribute]) {
			set = append(set, e.equal(attribute, after[attribute]))
		}
	}
	for _, attribute := range slices.Sorted(maps.Keys(before)) {
		if after[attribute] == nil {
			remove = append(remove, e.name(attribute))
		}
	}
	update := "SET " + strings.Join(set, ", ")
	if len(remove) > 0 {
		update += " REMOVE " + strings.Join(remove, ", ")
	}
	return &update
}
