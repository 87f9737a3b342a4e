package fakedynamo

import (
	"encoding/json"
	"slices"
	"time"
)

const (
	// A transaction keeps other writes off its items for this long.
	transactionTime = 2 * time.Millisecond
	// Each item is prepared and then committed.
	transactionCost = 2
)

func (s *Server) transact(c *call) *reply {
	targets, refusal := s.actions(c)
	if refusal != nil {
		return refusal
	}
	type reason struct{ Code string }
	reasons, cancelled := make([]reason, len(targets)), false
	for i, w := range targets {
		reasons[i].Code = "None"
		if !w.row.inTransaction.CompareAndSwap(false, true) {
			reasons[i].Code, cancelled = "TransactionConflict", true
			continue
		}
		defer w.row.inTransaction.Store(false)
		if throttled := w.admit(transactionCost); throttled != nil {
			reasons[i].Code, cancelled = throttled.cancellation, true
		}
	}
	if cancelled {
		answer := fault("TransactionCanceledException", "cancelled for the reasons %v", reasons)
		answer.body["CancellationReasons"] = encode(reasons)
		return answer
	}
	time.Sleep(transactionTime)
	for _, w := range targets {
		w.row.writing.Lock()
		defer w.row.writing.Unlock()
	}
	answer := s.forward(c)
	if answer.ok() {
		for _, w := range targets {
			w.record(s.stored(c, w), transactionCost)
		}
	}
	return answer
}

// actions checks a transaction and returns its targets. It also replaces the ARNs of their tables by names.
func (s *Server) actions(c *call) (targets []target, refusal *reply) {
	// Each has one member, which is named after the kind of action.
	actions := member[[]map[string]object](c.body, "TransactItems")
	size := 0
	for _, action := range actions {
		for _, body := range action {
			var in input
			if err := json.Unmarshal(encode(body), &in); err != nil {
				return nil, fault("SerializationException", "%v", err)
			}
			if err := in.check(); err != nil {
				return nil, fault("ValidationException", "%v", err)
			}
			w, refusal := s.target(c, in)
			if refusal != nil {
				return nil, refusal
			}
			if slices.ContainsFunc(targets, func(earlier target) bool { return earlier.row == w.row }) {
				return nil, fault("ValidationException", "a transaction has two actions on one item")
			}
			targets, size = append(targets, w), size+w.written
			body["TableName"] = encode(in.table())
		}
	}
	if len(targets) != len(actions) || len(actions) == 0 || len(actions) > maxActions || size > maxTransactionSize {
		return nil, fault("ValidationException", "a transaction has %d actions in %d items, of %d bytes", len(targets), len(actions), size)
	}
	c.body["TransactItems"] = encode(actions)
	return targets, nil
}
