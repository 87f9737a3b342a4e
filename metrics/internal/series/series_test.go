package series

import (
	"fmt"
	"os"
	"regexp"
	"testing"

	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/metrics"
)

func TestCatalogHasEveryName(t *testing.T) {
	source, err := os.ReadFile("../../metrics.go")
	check.OK(t, err)
	names := regexp.MustCompile(`\bName = "(\w+)"`).FindAllStringSubmatch(string(source), -1)
	check.Equal(t, "found the names", len(names) > 10, true)
	for _, name := range names {
		if byName[metrics.Name(name[1])] == nil {
			t.Errorf("the adapters would drop %s; add it to the catalog", name[1])
		}
	}
}

func values(points []Point) map[string]float64 {
	all := map[string]float64{}
	for _, p := range points {
		if p.Value != 0 {
			all[fmt.Sprint(p.Name, p.Values())] = p.Value
		}
	}
	return all
}

func TestShardsAreBoundedAndTotalsCountThemAll(t *testing.T) {
	s := NewSet(1)
	handle := func(lease string, n int) {
		s.Add(metrics.RecordsHandled, metrics.Labels{Group: "g", Lease: lease}, n)
		s.Set(metrics.ShardLag, metrics.Labels{Group: "g", Lease: lease}, float64(n))
	}
	handle("a", 1)
	handle("b", 2)
	check.Equal(t, "series", values(s.Points()), map[string]float64{"records_handled[g]": 3, "shard_records_handled[g a]": 1, "shard_lag[g a]": 1})
	s.Forget(metrics.Labels{Group: "g", Lease: "a"})
	handle("b", 4)
	check.Equal(t, "series", values(s.TakePoints()), map[string]float64{"records_handled[g]": 7, "shard_records_handled[g b]": 4, "shard_lag[g b]": 4})
	check.Equal(t, "series once taken", values(s.Points()), map[string]float64{"shard_lag[g b]": 4})
}

func TestWhatNoAdapterCouldExportIsDroppedOrMended(t *testing.T) {
	s := NewSet(-1)
	s.Add("unknown", metrics.Labels{}, 1)
	s.Add(metrics.LeasesHeld, metrics.Labels{}, 1)
	s.Add(metrics.LeasesTaken, metrics.Labels{}, -1)
	s.Set(metrics.ShardLag, metrics.Labels{Lease: "a"}, 1)
	s.Add(metrics.UpdateFailures, metrics.Labels{Group: "g", Operation: "\xff", Lease: "a"}, 1)
	check.Equal(t, "series", values(s.Points()), map[string]float64{"update_failures[g \uFFFD]": 1})
}
