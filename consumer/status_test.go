package consumer_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/health"
	"github.com/shardlease/shardlease/internal/testkit/check"
)

func TestStuckShardShowsInStatusAndHealthAndLeavesTheProbesAlone(t *testing.T) {
	withRig(t, []string{"bad", "idle"}, func(r *rig) {
		w := r.start("a", handler(func(context.Context, consumer.Batch) error { return errors.New("poison") }))
		r.source.Put("bad", "", nil)
		time.Sleep(90 * time.Second)
		leases := r.status().Leases
		check.Equal(r, "reason", leases[0].Detail, "handler failed; retrying: poison")
		if lag := leases[0].LagSeconds; lag < 75 || lag > 91 || leases[0].LagAtMost {
			r.Fatalf("the stuck shard is %+v", leases[0])
		}
		check.Equal(r, "the idle shard is caught up", leases[1].LagSeconds == 10 && leases[1].LagAtMost, true)
		for path, want := range map[string]int{"/livez": 200, "/readyz": 200, "/healthz": 503} {
			reply := httptest.NewRecorder()
			health.Handler(w).ServeHTTP(reply, httptest.NewRequest(http.MethodGet, path, nil))
			check.Equal(r, path, reply.Code, want)
			check.Contains(r, reply.Body.String(), "lease s/bad", "poison")
		}
	})
}
