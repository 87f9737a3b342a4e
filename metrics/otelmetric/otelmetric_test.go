package otelmetric_test

import (
	"fmt"
	"maps"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/metrics"
	"github.com/shardlease/shardlease/metrics/otelmetric"
)

// collect returns the series that are not zero.
func collect(t *testing.T, reader sdk.Reader) map[string]float64 {
	var collected metricdata.ResourceMetrics
	check.OK(t, reader.Collect(t.Context(), &collected))
	all := map[string]float64{}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		add := func(kind string, attributes attribute.Set, value float64) {
			all[fmt.Sprintf("%s %s[%s] %s", kind, m.Name, m.Unit, attributes.Encoded(attribute.DefaultEncoder()))] = value
		}
		switch data := m.Data.(type) {
		case metricdata.Sum[float64]:
			for _, p := range data.DataPoints {
				add("counter", p.Attributes, p.Value)
			}
		case metricdata.Gauge[float64]:
			for _, p := range data.DataPoints {
				add("gauge", p.Attributes, p.Value)
			}
		case metricdata.Histogram[float64]:
			for _, p := range data.DataPoints {
				add("histogram", p.Attributes, p.Sum)
				check.Equal(t, "first bound", p.Bounds[0], 0.002)
			}
		}
	}
	maps.DeleteFunc(all, func(_ string, value float64) bool { return value == 0 })
	return all
}

func TestShardsAreBoundedAndGoAway(t *testing.T) {
	reader := sdk.NewManualReader()
	recorder, err := otelmetric.New(sdk.NewMeterProvider(sdk.WithReader(reader)), otelmetric.Config{MaxShards: 1})
	check.OK(t, err)
	for _, lease := range []string{"a", "b"} {
		recorder.Add(metrics.BytesHandled, metrics.Labels{Group: "g", Lease: lease}, 5)
		recorder.Set(metrics.ShardLag, metrics.Labels{Group: "g", Lease: lease}, 2)
	}
	recorder.Observe(metrics.RenewalLatency, metrics.Labels{Group: "g", Operation: "worker"}, time.Second/4)
	lasting := map[string]float64{
		"counter shardlease.bytes_handled[By] group=g":                     10,
		"histogram shardlease.renewal_latency[s] group=g,operation=worker": 0.25,
	}
	all := map[string]float64{"counter shardlease.shard_bytes_handled[By] group=g,lease=a": 5, "gauge shardlease.shard_lag[s] group=g,lease=a": 2}
	maps.Copy(all, lasting)
	check.Equal(t, "series", collect(t, reader), all)
	recorder.Forget(metrics.Labels{Group: "g", Lease: "a"})
	check.Equal(t, "series once the shard has left", collect(t, reader), lasting)
}

func TestNilProviderIsRefused(t *testing.T) {
	_, err := otelmetric.New(nil, otelmetric.Config{})
	check.Contains(t, fmt.Sprint(err), "invalid meter provider")
}
