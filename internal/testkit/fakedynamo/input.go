package fakedynamo

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/feature/dynamodb/attributevalue"

	"github.com/shardlease/shardlease/internal/testkit/units"
)

const (
	maxItemSize        = 400 << 10
	maxExpression      = 4 << 10
	maxPlaceholder     = 255
	maxActions         = 100
	maxTransactionSize = 4 << 20
)

// The limits of a partition key and of a sort key.
var maxKeySizes = []int{2048, 1024}

// An input is the part of a request, or of one action of a transaction, that the server looks at.
type input struct {
	definition

	TableName, IndexName string
	Key, Item            object
	ConsistentRead       bool
	ExclusiveStartKey    object
	ReturnValues         string

	ConditionExpression, UpdateExpression, KeyConditionExpression string
	FilterExpression, ProjectionExpression                        string
	ExpressionAttributeNames                                      map[string]string
	ExpressionAttributeValues                                     object
}

// table returns the name of the table, which may have been given by its ARN.
func (in input) table() string { return in.TableName[strings.LastIndexByte(in.TableName, '/')+1:] }

// inRegion reports whether a region's endpoint could know the table.
func (in input) inRegion(region string) bool {
	parsed, err := arn.Parse(in.TableName)
	return err != nil || parsed.Region == region
}

var (
	placeholder        = regexp.MustCompile(`[#:]\w+`)
	doubledParentheses = regexp.MustCompile(`\(\s*\([^()]*\)\s*\)`)
	// These are the reserved words that a table of leases is likely to run into.
	reservedWord = regexp.MustCompile(`(?i)(^|[^#:\w])` +
		`(owner|counter|shard|sequence|offset|partition|stream|state|status|token|ttl|key|data|timestamp)\b`)
)

// check refuses what the service would, and some emulator does not.
func (in input) check() error {
	var used []string
	for _, expression := range []string{
		in.ConditionExpression, in.UpdateExpression, in.KeyConditionExpression, in.FilterExpression, in.ProjectionExpression,
	} {
		switch {
		case len(expression) > maxExpression:
			return fmt.Errorf("an expression has %d bytes", len(expression))
		case doubledParentheses.MatchString(expression):
			return fmt.Errorf("redundant parentheses in %q", expression)
		case reservedWord.MatchString(expression):
			return fmt.Errorf("a reserved word in %q", expression)
		}
		used = append(used, placeholder.FindAllString(expression, -1)...)
	}
	defined := slices.Collect(maps.Keys(in.ExpressionAttributeNames))
	for _, name := range slices.AppendSeq(defined, maps.Keys(in.ExpressionAttributeValues)) {
		if len(name) > maxPlaceholder {
			return fmt.Errorf("a placeholder has %d bytes", len(name))
		}
		if !slices.Contains(used, name) {
			return fmt.Errorf("the placeholder %s is unused", name)
		}
	}
	if sizeOf(in.Item) > maxItemSize || valuesSize(in.ExpressionAttributeValues) > maxItemSize {
		return errors.New("the item is too large")
	}
	return nil
}

func sizeOf(item object) int {
	if len(item) == 0 {
		return 0
	}
	decoded, _ := attributevalue.UnmarshalMapJSON(encode(item)) // the emulator refuses what is malformed
	return units.ItemSize(decoded)
}

// valuesSize leaves the names out.
func valuesSize(values object) int {
	size := sizeOf(values)
	for name := range values {
		size -= len(name)
	}
	return size
}
