package fakedynamo

import (
	"fmt"
	"strings"
	"sync"
	"time"
)

// A new table is unknown even to DescribeTable at first, and then is being created.
const (
	unknownFor  = 20 * time.Millisecond
	creatingFor = 40 * time.Millisecond
)

// A table is what the server knows of one, beside the emulator.
type table struct {
	name, region string
	keys         []string // the partition key, and the sort key if there is one
	created      time.Time

	mu       sync.Mutex
	capacity capacity
	rows     map[string]*row
	reads    int // eventual ones, so far
	pages    int
}

// A definition is the part of a table's description, or of the request to create it, that the server needs.
type definition struct {
	KeySchema             []struct{ AttributeName string }
	ProvisionedThroughput struct{ ReadCapacityUnits, WriteCapacityUnits float64 }
}

func newTable(name, region string, d definition) *table {
	t := &table{name: name, region: region, rows: map[string]*row{}}
	for _, key := range d.KeySchema {
		t.keys = append(t.keys, key.AttributeName)
	}
	t.capacity.set(d.ProvisionedThroughput.ReadCapacityUnits, d.ProvisionedThroughput.WriteCapacityUnits)
	return t
}

func (s *Server) known(name string) *table {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tables[name]
}

func (s *Server) createTable(c *call) *reply {
	t := newTable(c.input.table(), c.region, c.input.definition)
	// With the lock held, no call can reach the emulator's new table before the server knows of it.
	s.mu.Lock()
	defer s.mu.Unlock()
	answer := s.forward(c)
	if answer.ok() {
		t.created = time.Now()
		s.tables[t.name] = t
	}
	return answer
}

func notFound(in input) *reply {
	return fault("ResourceNotFoundException", "there is no table %s", in.TableName)
}

// find returns a table that is at least so old, or a refusal.
func (s *Server) find(c *call, in input, age time.Duration) (*table, *reply) {
	t := s.known(in.table())
	if t == nil {
		// An emulator that outlives the server can have older tables.
		answer := send(s.backend, c.request, "DescribeTable", object{"TableName": encode(in.table())})
		if !answer.ok() {
			return nil, answer
		}
		t = s.adopt(newTable(in.table(), c.region, member[definition](answer.body, "Table")))
	}
	if t.region != c.region || !in.inRegion(c.region) || time.Since(t.created) < age {
		return nil, notFound(in)
	}
	return t, nil
}

func (s *Server) adopt(t *table) *table {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tables[t.name] == nil {
		s.tables[t.name] = t
	}
	return s.tables[t.name]
}

func (s *Server) describeTable(c *call) *reply {
	t, refusal := s.find(c, c.input, unknownFor)
	if refusal != nil {
		return refusal
	}
	answer := s.forward(c)
	if answer.ok() {
		description := member[object](answer.body, "Table")
		description["TableArn"] = encode(fmt.Sprintf("arn:aws:dynamodb:%s:000000000000:table/%s", t.region, t.name))
		switch {
		case time.Since(t.created) < creatingFor:
			description["TableStatus"] = encode("CREATING")
		case member[string](description, "TableStatus") == "": // as in minidyn
			description["TableStatus"] = encode("ACTIVE")
		}
		answer.body["Table"] = encode(description)
	}
	return answer
}

// deleteTable need not forget the table: the emulator does, and one of the same name replaces it.
func (s *Server) deleteTable(c *call) *reply {
	if _, refusal := s.find(c, c.input, creatingFor); refusal != nil {
		return refusal
	}
	return s.forward(c)
}

// keyOf returns the key attributes of an item.
func (t *table) keyOf(item object) object {
	key := object{}
	for _, name := range t.keys {
		key[name] = item[name]
	}
	return key
}

// keyText returns the value of a key attribute, whatever its type.
func keyText(item object, name string) string {
	value := member[struct{ S, N, B string }](item, name)
	return value.S + value.N + value.B
}

func (t *table) partitionOf(item object) string { return keyText(item, t.keys[0]) }

func (t *table) checkKey(item object) *reply {
	for i, name := range t.keys {
		if size := len(keyText(item, name)); size == 0 || size > maxKeySizes[i] {
			return fault("ValidationException", "the key %s has %d bytes", name, size)
		}
	}
	return nil
}

// row returns what is known of the item with this key.
func (t *table) row(item object) *row {
	var parts []string
	for _, name := range t.keys {
		parts = append(parts, keyText(item, name))
	}
	id := strings.Join(parts, "\xff") // which is in no text
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.rows[id] == nil {
		t.rows[id] = &row{}
	}
	return t.rows[id]
}
