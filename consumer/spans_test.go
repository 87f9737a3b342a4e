package consumer

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/refresher"
)

func TestSpanSetAgreesWithAListOfFlags(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		set, done := spanSet{next: 1, checkpoint: refresher.Checkpoint{Position: "0"}}, make([]bool, 42)
		done[0] = true
		for range 80 {
			last := 1 + random.IntN(40)
			first := max(last-random.IntN(3)*random.IntN(3), 1)
			for i := first; i <= last; i++ {
				done[i] = true
			}
			set.add(span{first: uint64(first), last: uint64(last), from: place{position: strconv.Itoa(first)}, to: refresher.Checkpoint{Position: strconv.Itoa(last)}})
			check.Equal(t, "checkpoint", set.checkpoint.Position, strconv.Itoa(slices.Index(done, false)-1))
			check.Equal(t, "spans, one for each gap", len(set.spans), len(slices.Compact(slices.Clone(done)))/2-1)
			for i := range done {
				check.Equal(t, "it has a record", set.has(uint64(i)), done[i])
			}
			for _, s := range set.spans {
				check.Equal(t, "positions", []string{s.from.position, s.to.Position}, []string{strconv.Itoa(int(s.first)), strconv.Itoa(int(s.last))})
			}
		}
	}
}
