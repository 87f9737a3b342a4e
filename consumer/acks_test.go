package consumer

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/shardlease/shardlease/internal/check"
	"github.com/shardlease/shardlease/refresher"
)

func TestAcksAgreeWithAListOfFlags(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		a, done, checkpoint := acks{next: 1}, make([]bool, 42), "0"
		done[0] = true
		for range 80 {
			last := 1 + random.IntN(40)
			first := max(last-random.IntN(3)*random.IntN(3), 1)
			for i := first; i <= last; i++ {
				done[i] = true
			}
			if moved, ok := a.add(span{uint64(first), uint64(last), refresher.Checkpoint{Position: strconv.Itoa(last)}}); ok {
				checkpoint = moved.Position
			}
			check.Equal(t, "checkpoint", checkpoint, strconv.Itoa(slices.Index(done, false)-1))
			check.Equal(t, "spans, one for each gap", len(a.spans), len(slices.Compact(slices.Clone(done)))/2-1)
		}
	}
}
