package sim

import (
	"maps"
	"slices"
	"testing"

	"github.com/anishathalye/porcupine"

	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/refresher"
)

type keyed interface{ leaseKey() string }

// A rowOp is one delivery of a request, and the store's answer to it.
type rowOp struct {
	key       string
	op        faulty.Op
	old, next version // for a Get, next is what it read
	ok        bool
}

// A version is a row's state. The zero value is no row.
type version struct {
	owner, writeID string
	counter        int64
}

func versionOf(l refresher.Lease) version { return version{l.Owner, l.WriteID, l.Counter} }

func (op rowOp) leaseKey() string { return op.key }

// step is a register with compare-and-set.
func (op rowOp) step(row version) (bool, version) {
	applies := row != version{} && row.owner == op.old.owner && row.counter == op.old.counter
	switch op.op {
	case faulty.Get:
		return row == op.next, row
	case faulty.Create:
		applies = row == version{}
	}
	if applies {
		return op.ok, op.next
	}
	return !op.ok, row
}

// A leaseOp is what a handler saw.
type leaseOp struct {
	key    string
	kind   leaseOpKind
	fence  int64
	record int
}

type leaseOpKind int

const (
	acquire leaseOpKind = iota // it began at this record
	stage                      // the record may be stored at any time from now
	commit                     // it was told that the record is stored
	rewind                     // an operator stored the record
)

// tenancy is a fenced register whose value is known to lie in a range.
type tenancy struct {
	fence       int64
	least, most int
}

func (op leaseOp) leaseKey() string { return op.key }

func (op leaseOp) step(t tenancy) (bool, tenancy) {
	switch {
	case op.kind == acquire:
		return op.fence > t.fence && t.least <= op.record && op.record <= t.most, tenancy{op.fence, op.record, op.record}
	case op.kind == rewind:
		return op.fence > t.fence, tenancy{op.fence, op.record, op.record}
	case op.kind == commit:
		return op.fence == t.fence, tenancy{t.fence, op.record, t.most}
	case op.fence == t.fence:
		t.most = op.record
	}
	return true, t
}

func (l *ledger) checkLinearizable(t *testing.T) {
	checkHistory(t, "the store's", l.rows, rowOp.step)
	checkHistory(t, "the handlers'", l.leases, leaseOp.step)
}

func checkHistory[Op keyed, State comparable](t *testing.T, whose string, history []porcupine.Operation, step func(Op, State) (bool, State)) {
	model := porcupine.Model{
		Init: func() any { return *new(State) },
		Step: func(state, input, _ any) (bool, any) { return step(input.(Op), state.(State)) },
	}
	byKey := map[string][]porcupine.Operation{}
	for _, op := range history {
		key := op.Input.(Op).leaseKey()
		byKey[key] = append(byKey[key], op)
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		if !porcupine.CheckOperations(model, byKey[key]) {
			t.Errorf("linearizability: %s history of %s has no valid order", whose, key)
		}
	}
}
