package fakedynamo

import (
	"regexp"
	"time"

	"github.com/shardlease/shardlease/internal/testkit/units"
)

// An item has three replicas, and one of them is always this far behind.
const (
	replicas = 3
	staleBy  = 500 * time.Millisecond
)

// Of so many pages, one is cut short, and the one after it is empty if it continues a listing.
const oddPageEvery = 5

// whole reports whether a read returns all that it evaluates, as it is stored. Only then can the server alter the reply.
func (in input) whole() bool {
	return in.IndexName == "" && in.FilterExpression == "" && in.ProjectionExpression == ""
}

// behind reports whether a read goes to the replica that is behind.
func (t *table) behind(in input) bool {
	if in.ConsistentRead || !in.whole() {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.reads++
	return t.reads%replicas == 0
}

func (s *Server) getItem(c *call) *reply {
	in := c.input
	t, refusal := s.find(c, in, creatingFor)
	if refusal == nil {
		refusal = t.checkKey(in.Key)
	}
	if refusal != nil {
		return refusal
	}
	r := t.row(in.Key)
	if throttled := t.admit(t.partitionOf(in.Key), reading, units.Read(r.size(), in.ConsistentRead)); throttled != nil {
		return throttled.reply()
	}
	answer := s.forward(c)
	if answer.ok() && t.behind(in) {
		item := r.stale(member[object](answer.body, "Item"))
		delete(answer.body, "Item")
		if len(item) > 0 {
			answer.body["Item"] = encode(item)
		}
	}
	return answer
}

var firstValue = regexp.MustCompile(`:\w+`)

// list serves a page of a Query or a Scan.
func (s *Server) list(c *call) *reply {
	in := c.input
	t, refusal := s.find(c, in, creatingFor)
	if refusal != nil {
		return refusal
	}
	partition := keyText(in.ExpressionAttributeValues, firstValue.FindString(in.KeyConditionExpression))
	least := units.Read(0, in.ConsistentRead)
	if throttled := t.admit(partition, reading, least); throttled != nil {
		return throttled.reply()
	}
	answer := s.forward(c)
	items := member[[]object](answer.body, "Items")
	if len(items) == 0 || !in.whole() {
		return answer
	}
	page, size := firstMegabyte(items[:t.pageLength(len(items), in)])
	t.surcharge(partition, reading, units.Read(size, in.ConsistentRead)-least)
	switch {
	case len(page) == 0:
		answer.body["LastEvaluatedKey"] = encode(in.ExclusiveStartKey)
	case len(page) < len(items):
		answer.body["LastEvaluatedKey"] = encode(t.keyOf(page[len(page)-1]))
	}
	if t.behind(in) {
		page = t.stalePage(page)
	}
	answer.body["Items"], answer.body["Count"] = encode(page), encode(len(page))
	return answer
}

// pageLength returns how many of the emulator's items a page may have.
func (t *table) pageLength(items int, in input) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pages++
	switch {
	case t.pages%oddPageEvery == 0:
		return (items + 1) / 2
	case t.pages%oddPageEvery == 1 && len(in.ExclusiveStartKey) > 0:
		return 0
	}
	return items
}

func firstMegabyte(items []object) (page []object, size int) {
	for i, item := range items {
		if size >= units.PageSize {
			return items[:i], size
		}
		size += sizeOf(item)
	}
	return items, size
}

func (t *table) stalePage(page []object) []object {
	stale := []object{}
	for _, item := range page {
		if old := t.row(item).stale(item); len(old) > 0 {
			stale = append(stale, old)
		}
	}
	return stale
}
