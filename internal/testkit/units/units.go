// Package units works out what DynamoDB bills, which no emulator reports rightly.
package units

import (
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
)

// PageSize is the number of bytes at which a page of a listing stops.
const PageSize = 1 << 20

// Write returns the units of a write, given the item's size before and after. One that fails its condition costs the same.
func Write(before, after int) float64 { return roundUp(max(before, after), 1<<10) }

// Read returns the units of reading one item, or one page, of this size.
func Read(size int, consistent bool) float64 {
	if consistent {
		return roundUp(size, 4<<10)
	}
	return roundUp(size, 4<<10) / 2
}

func roundUp(size, unit int) float64 { return float64(max((size+unit-1)/unit, 1)) }

// ItemSize returns the size of an item as DynamoDB counts it.
func ItemSize(item map[string]types.AttributeValue) (size int) {
	for name, value := range item {
		size += len(name) + valueSize(value)
	}
	return size
}

func valueSize(value types.AttributeValue) (size int) {
	switch v := value.(type) {
	case *types.AttributeValueMemberS:
		return len(v.Value)
	case *types.AttributeValueMemberB:
		return len(v.Value)
	case *types.AttributeValueMemberN:
		return (len(strings.Trim(v.Value, "0-"))+1)/2 + 1
	case *types.AttributeValueMemberSS:
		return len(strings.Join(v.Value, ""))
	case *types.AttributeValueMemberM:
		return 3 + len(v.Value) + ItemSize(v.Value)
	case *types.AttributeValueMemberL:
		for _, element := range v.Value {
			size += 1 + valueSize(element)
		}
		return 3 + size
	}
	return 1
}
