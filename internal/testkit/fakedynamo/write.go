package fakedynamo

import "github.com/shardlease/shardlease/internal/testkit/units"

// A target is the item that a write, or an action of a transaction, is for.
type target struct {
	table *table
	key   object
	row   *row
	// written is the size of what the request holds. An update's item can turn out larger.
	written int
}

func (s *Server) target(c *call, in input) (target, *reply) {
	t, refusal := s.find(c, in, creatingFor)
	if refusal != nil {
		return target{}, refusal
	}
	key := in.Key
	if in.Item != nil {
		key = t.keyOf(in.Item)
	}
	if refusal := t.checkKey(key); refusal != nil {
		return target{}, refusal
	}
	return target{t, key, t.row(key), max(sizeOf(in.Item), valuesSize(in.ExpressionAttributeValues))}, nil
}

// admit bills a write, whether or not its condition will hold, at so many times the usual units.
func (w target) admit(times float64) *throttle {
	return w.table.admit(w.table.partitionOf(w.key), writing, times*units.Write(w.row.size(), w.written))
}

// record notes the item that a write has left, and bills the rest of what that cost.
func (w target) record(item object, times float64) {
	before := w.row.size()
	w.row.record(item)
	rest := units.Write(before, w.row.size()) - units.Write(before, w.written)
	w.table.surcharge(w.table.partitionOf(w.key), writing, times*rest)
}

func (s *Server) write(c *call) *reply {
	w, refusal := s.target(c, c.input)
	if refusal != nil {
		return refusal
	}
	w.row.writing.Lock()
	defer w.row.writing.Unlock()
	if w.row.inTransaction.Load() {
		return fault("TransactionConflictException", "a transaction is under way on the item")
	}
	if throttled := w.admit(1); throttled != nil {
		return throttled.reply()
	}
	// Having the item returned spares the emulator a read.
	returnsItem := c.operation == "UpdateItem" && c.input.ReturnValues == ""
	if returnsItem {
		c.body["ReturnValues"] = encode("ALL_NEW")
	}
	answer := s.forward(c)
	switch {
	case !answer.ok():
	case returnsItem:
		w.record(member[object](answer.body, "Attributes"), 1)
		delete(answer.body, "Attributes")
	case c.operation == "UpdateItem":
		w.record(s.stored(c, w), 1)
	default:
		w.record(c.input.Item, 1)
	}
	return answer
}

func (s *Server) stored(c *call, w target) object {
	get := object{"TableName": encode(w.table.name), "Key": encode(w.key), "ConsistentRead": encode(true)}
	return member[object](send(s.backend, c.request, "GetItem", get).body, "Item")
}
