//go:build bench

package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/shardlease/shardlease/internal/testkit/fakekinesis"
)

func TestBenchCatchingUp(t *testing.T) {
	for _, shards := range []int{1, 15, 200} {
		// Shards are limited one by one, so more of them would show nothing new about the other models.
		models := []fakekinesis.Model{fakekinesis.Lockout}
		if shards == 1 {
			models = fakekinesis.Models
		}
		for _, size := range []int{100, 1000, 20_000, 300_000, 1_000_000} {
			t.Run(fmt.Sprintf("%dx%d", shards, size), func(t *testing.T) {
				least, most := 1.0, 0.0
				for _, model := range models {
					ofLimit, throttled := catchUp{shards, size, model, 20 * time.Second}.run(t)
					least, most = min(least, ofLimit), max(most, throttled)
				}
				Row(fmt.Sprintf("Catching up on %d shards, records of %d B", shards, size), "simulated", "95%, under 1%",
					fmt.Sprintf("slowest shard at %.1f%% of its limit, %.1f%% of calls throttled", 100*least, 100*most))
			})
		}
	}
}
