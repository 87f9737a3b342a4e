package account

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/shardlease/shardlease/internal/testkit/check"
)

// A delivery is one record, given to one worker's handler.
type delivery struct {
	record
	worker, shard string
}

// A history holds the deliveries of one group, oldest first.
type history []delivery

// shares returns how many shards each worker was the last to read, sorted. It leaves out a shard that has been split.
func (h history) shares(closed string) []int {
	readers := map[string]string{}
	for _, d := range h {
		readers[d.shard] = d.worker
	}
	delete(readers, closed)
	counts := map[string]int{}
	for _, worker := range readers {
		counts[worker]++
	}
	return slices.Sorted(maps.Values(counts))
}

// missing returns the written records that have not been delivered.
func (h history) missing(written []record) []record {
	delivered := map[record]bool{}
	for _, d := range h {
		delivered[d.record] = true
	}
	return slices.DeleteFunc(slices.Clone(written), func(r record) bool { return delivered[r] })
}

// verify returns the first broken promise: a loss, a key out of order, or a repeat
// of a record whose last delivery was not to the worker that crashed.
func (h history) verify(written []record, crashed string) error {
	if lost := h.missing(written); len(lost) > 0 {
		return fmt.Errorf("%d records were lost, first %v", len(lost), lost[0])
	}
	acknowledged := map[record]bool{}
	for _, r := range written {
		acknowledged[r] = true
	}
	lastWorker := map[record]string{}
	lastRound := map[string]int{}
	for _, d := range h {
		earlier, repeated := lastWorker[d.record]
		lastWorker[d.record] = d.worker
		switch {
		case repeated && (earlier != crashed || d.worker == crashed):
			return fmt.Errorf("record %v went to %s and again to %s", d.record, earlier, d.worker)
		case repeated:
		case !acknowledged[d.record]: // a write that seemed to fail may land at any time
		case d.round < lastRound[d.key]:
			return fmt.Errorf("record %v came after round %d of its key", d.record, lastRound[d.key])
		default:
			lastRound[d.key] = d.round
		}
	}
	return nil
}

func TestHistoryFindsEachBrokenPromise(t *testing.T) {
	to := func(worker string, round int) delivery { return delivery{record: record{"k", round}, worker: worker} }
	written := []record{{"k", 1}, {"k", 2}}
	for _, c := range []struct {
		history
		want string
	}{
		{history{to("a", 1), to("b", 2)}, "<nil>"},
		{history{to("crashed", 1), to("crashed", 2), to("b", 1), to("b", 2)}, "<nil>"},
		{history{to("a", 1), to("a", 2), to("a", 0)}, "<nil>"},
		{history{to("a", 2)}, "1 records were lost, first {k 1}"},
		{history{to("a", 2), to("a", 1)}, "record {k 1} came after round 2 of its key"},
		{history{to("a", 1), to("b", 1), to("b", 2)}, "record {k 1} went to a and again to b"},
		{history{to("crashed", 1), to("crashed", 1), to("b", 2)}, "record {k 1} went to crashed and again to crashed"},
	} {
		check.Equal(t, fmt.Sprint(c.history), fmt.Sprint(c.verify(written, "crashed")), c.want)
	}
}
