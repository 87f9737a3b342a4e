package sim

import "testing"

// Without -mutants this only checks that the edits still apply.
func TestMutantsOfTheConsumer(t *testing.T) {
	hunt(t, "TestConsumers", []mutant{
		{"the checkpoint waits for the oldest record", "no loss", []edit{
			{"consumer/spans.go", "case s.first <= set.next:", "case true:"},
		}},
		{"the checkpoint waits for acknowledgements", "no loss", []edit{
			{"consumer/job.go", "s.ledger.accepted.add(s.ledger.spanOf(p.records))", "s.ledger.complete(s.ledger.spanOf(p.records))"},
		}},
		{"a range is of one epoch", "no loss|in order", []edit{
			{"consumer/ledger.go", " && r.epoch == epoch", ""},
			{"consumer/ledger.go", "	l.ahead = nil\n", ""},
		}},
		{"a reset drops the ranges", "no loss|in order", []edit{
			{"admin/apply.go", "		*l = refresher.Lease{\n", "		to.Done = l.Done\n		*l = refresher.Lease{\n"},
		}},
		{"dropped records are read again", "no loss|in order", []edit{
			{"consumer/step.go", "		r.stopReader()\n", ""},
		}},
		{"a key is in one call at a time", "in order", []edit{
			{"consumer/scheduler.go", "case r.NullKey:", "case true:"},
		}},
		{"a retry keeps its place", "in order", []edit{
			{"consumer/job.go", "slices.Concat(j.pieces, j.rest)", "slices.Concat(j.rest, j.pieces)"},
		}},
		{"a child waits for its parent's last record", "parents first|no loss", []edit{
			{"consumer/scheduler.go", "s.ended && s.memory.held.records == 0", "s.ended"},
		}},
		{"a handoff stores the ranges", "planned moves", []edit{
			{"consumer/checkpoint.go", "r.stageDone(r.scheduler.ledger.ranges())", "r.stageDone(nil)"},
		}},
		{"a handoff passes on the ranges that it has not reached", "planned moves|no needless repeat", []edit{
			{"consumer/ledger.go", "return append(ranges, l.ahead...)", "return ranges"},
		}},
		{"a handoff waits for acknowledgements", "planned moves", []edit{
			{"consumer/run.go", "r.awaitAcks(isPermanent(err))", "r.awaitAcks(true)"},
		}},
		{"a rewind skips what is done with", "no needless repeat|planned moves", []edit{
			{"consumer/ledger.go", "l.ahead = l.withAhead(l.done.cut(ordinal))", "l.done.cut(ordinal)"},
		}},
		{"a retry leaves out what was acknowledged or committed", "no needless repeat|exactly once", []edit{
			{"consumer/job.go", "			if done {\n", "			if done && false {\n"},
		}},
		{"a commit that landed unheard is not undone", "exactly once", []edit{
			{"renewer/update.go", "err == nil && h.Landed(writeID)", "false"},
			{"internal/sim/consumer_checks_test.go", "case h.accepted[e] && !h.sawLoss():", "case false:"},
		}},
		{"a failure of the store is not the record's", "dead letters", []edit{
			{"consumer/call.go", "r.excuses.Load() != excuses ||", "excuses < 0 ||"},
		}},
		{"a pause is not the record's failure", "dead letters", []edit{
			{"consumer/retry.go", "paused || r.blameless", "paused && false || r.blameless"},
		}},
		{"reads wait for room", "bounded memory", []edit{
			{"consumer/budget.go", "if !fits && !goesAlone {", "if !fits && !goesAlone && false {"},
		}},
		{"a failing shard makes room", "a healthy shard is held up", []edit{
			{"consumer/shed.go", "return slow && s.budget.crowded()", "return slow && false"},
		}},
	})
}
