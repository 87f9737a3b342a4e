package prom_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/shardlease/shardlease/consumer"
	source "github.com/shardlease/shardlease/consumer/memory"
	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/metrics"
	"github.com/shardlease/shardlease/metrics/internal/series"
	"github.com/shardlease/shardlease/metrics/prom"
	"github.com/shardlease/shardlease/refresher/memory"
)

func scrape(t *testing.T, recorder *prom.Recorder) string {
	registry, reply := prometheus.NewPedanticRegistry(), httptest.NewRecorder()
	check.OK(t, registry.Register(recorder))
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/", nil))
	check.Equal(t, "status", reply.Code, http.StatusOK)
	return reply.Body.String()
}

func TestConsumersShardsComeAndGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		recorder, stream := prom.New(prom.Config{MaxShards: 2}), source.New("s", "0", "1", "2")
		for _, shard := range []string{"0", "1", "2"} {
			stream.Put(shard, "", []byte("tea"))
		}
		c, err := consumer.New(consumer.Config{
			Store: &memory.Store{}, Source: stream, Options: coordinator.Options{Group: "g", Metrics: recorder},
			Handler: func(context.Context, consumer.Batch) error { return nil },
		})
		check.OK(t, err)
		ctx, drain := context.WithCancel(t.Context())
		stopped := make(chan error)
		go func() { stopped <- c.Run(ctx) }()
		time.Sleep(15 * time.Second)
		running := scrape(t, recorder)
		drain()
		check.OK(t, <-stopped)
		check.Contains(t, running, `shardlease_leases_held{group="g"} 3`, `shardlease_data_lost_total{group="g"} 0`,
			`shardlease_renewal_failures_total{group="g",operation="worker"} 0`, `shardlease_update_latency_seconds_count{group="g",operation="update"} 3`)
		check.Equal(t, "shards with a lag", strings.Count(running, "shardlease_shard_lag_seconds{"), 2)

		after := scrape(t, recorder)
		check.Contains(t, after, `shardlease_records_handled_total{group="g"} 3`, `shardlease_bytes_handled_total{group="g"} 9`)
		check.Equal(t, "series by shard", strings.Count(after, "lease="), 0)
	})
}

func everything() *prom.Recorder {
	recorder, labels := prom.New(prom.Config{}), metrics.Labels{Group: "g\n\"", Operation: "\xff", Lease: "é"}
	for _, m := range series.Catalog {
		recorder.Add(m.Name, labels, 1)
		recorder.Set(m.Name, labels, 1)
		recorder.Observe(m.Name, labels, time.Second)
	}
	return recorder
}

func TestEveryMetricIsExportedAndFollowsTheConventions(t *testing.T) {
	check.Equal(t, "metrics", strings.Count(scrape(t, everything()), "# TYPE"), len(series.Catalog))
	problems, err := testutil.CollectAndLint(everything())
	check.OK(t, err)
	check.Equal(t, "problems", problems, nil)
}

func TestDocumentedAlertsUseMetricsThatExist(t *testing.T) {
	page, err := os.ReadFile("../../docs/operations.md")
	check.OK(t, err)
	exported, used := scrape(t, everything()), regexp.MustCompile(`shardlease_\w+`).FindAllString(string(page), -1)
	check.Equal(t, "found some", len(used) > 4, true)
	for _, name := range used {
		check.Contains(t, exported, "\n"+name+"{")
	}
}
