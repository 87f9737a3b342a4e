package emf_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/shardlease/shardlease/internal/logs"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/metrics"
	"github.com/shardlease/shardlease/metrics/emf"
)

// cloudWatch takes lines by the format's rules.
type cloudWatch struct {
	t      *testing.T
	mu     sync.Mutex
	values map[string][]float64
}

var dimensionPattern = regexp.MustCompile(`^[ -~]*[!-~][ -~]*$`)

func (c *cloudWatch) Write(line []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var members map[string]json.RawMessage
	var metadata struct {
		Timestamp         int64
		CloudWatchMetrics []struct {
			Dimensions [][]string
			Metrics    []struct{ Name, Unit string }
		}
	}
	if err := errors.Join(json.Unmarshal(line, &members), json.Unmarshal(members["_aws"], &metadata)); err != nil {
		return 0, err
	}
	directive, labels := metadata.CloudWatchMetrics[0], ""
	if metadata.Timestamp != time.Now().UnixMilli() || len(directive.Metrics) > 100 || strings.Index(string(line), "\n") != len(line)-1 {
		c.t.Errorf("bad event %s", line)
	}
	for _, name := range directive.Dimensions[0] {
		var value string
		if json.Unmarshal(members[name], &value) != nil || !dimensionPattern.MatchString(value) || len(value) > 1024 {
			c.t.Errorf("bad dimension %s in %s", name, line)
		}
		labels += fmt.Sprintf(" %.12s", value)
	}
	for _, m := range directive.Metrics {
		var values []float64
		if json.Unmarshal([]byte("["+strings.Trim(string(members[m.Name]), "[]")+"]"), &values) != nil || len(values) == 0 || len(values) > 100 {
			c.t.Errorf("bad metric %s in %s", m.Name, line)
		}
		key := m.Name + " " + m.Unit + labels
		c.values[key] = append(c.values[key], values...)
	}
	return len(line), nil
}

// take returns the metrics since the last call that are not zero.
func (c *cloudWatch) take() map[string][]float64 {
	synctest.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	values := c.values
	c.values = map[string][]float64{}
	maps.DeleteFunc(values, func(_ string, v []float64) bool { return slices.Max(v) == 0 })
	return values
}

func with(t *testing.T, cfg emf.Config, test func(*testing.T, *emf.Recorder, *cloudWatch)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cloudWatch{t: t, values: map[string][]float64{}}
		recorder, err := emf.New(c, cfg)
		check.OK(t, err)
		defer func() { check.OK(t, recorder.Close()) }()
		test(t, recorder, c)
	})
}

var shard = metrics.Labels{Group: "g", Lease: "a"}

func TestEachMinuteHasItsOwnCountsAndByDefaultNoShard(t *testing.T) {
	with(t, emf.Config{}, func(t *testing.T, r *emf.Recorder, c *cloudWatch) {
		r.Add(metrics.BytesHandled, shard, 5)
		r.Set(metrics.ShardLag, shard, 1)
		r.Set(metrics.WorkerLag, shard, 1.5)
		r.Observe(metrics.HandoffTime, shard, time.Second/4)
		time.Sleep(time.Minute)
		check.Equal(t, "first minute", c.take(), map[string][]float64{"bytes_handled Bytes g": {5}, "worker_lag Seconds g": {1.5}, "handoff_time Seconds g": {0.25}})
		r.Add(metrics.BytesHandled, shard, 2)
		check.OK(t, r.Close())
		check.Equal(t, "the rest", c.take(), map[string][]float64{"bytes_handled Bytes g": {2}, "worker_lag Seconds g": {1.5}})
	})
}

func TestShardsAreBoundedAndGoAway(t *testing.T) {
	with(t, emf.Config{MaxShards: 1}, func(t *testing.T, r *emf.Recorder, c *cloudWatch) {
		r.Set(metrics.ShardLag, shard, 1)
		r.Set(metrics.ShardLag, metrics.Labels{Group: "g", Lease: "b"}, 1)
		time.Sleep(time.Minute)
		check.Equal(t, "metrics", c.take(), map[string][]float64{"shard_lag Seconds g a": {1}})
		r.Add(metrics.RecordsHandled, shard, 3)
		r.Forget(shard)
		time.Sleep(time.Minute)
		check.Equal(t, "its last minute", c.take(), map[string][]float64{"shard_lag Seconds g a": {1}, "shard_records_handled Count g a": {3}, "records_handled Count g": {3}})
		time.Sleep(time.Minute)
		check.Equal(t, "metrics", len(c.take()), 0)
	})
}

func TestShardThatComesBackInAMinuteHasAllItsCountsAndItsLatestLag(t *testing.T) {
	with(t, emf.Config{MaxShards: 1}, func(t *testing.T, r *emf.Recorder, c *cloudWatch) {
		for _, n := range []int{4, 2, 1} {
			r.Forget(shard)
			r.Add(metrics.RecordsHandled, shard, n)
			r.Set(metrics.ShardLag, shard, float64(n))
		}
		check.OK(t, r.Close())
		check.Equal(t, "metrics", c.take(), map[string][]float64{"shard_lag Seconds g a": {1}, "shard_records_handled Count g a": {7}, "records_handled Count g": {7}})
	})
}

func TestAwkwardValuesKeepToTheFormat(t *testing.T) {
	with(t, emf.Config{MaxShards: 1}, func(t *testing.T, r *emf.Recorder, c *cloudWatch) {
		r.Set(metrics.ShardLag, metrics.Labels{Group: " ", Lease: strings.Repeat("é\x1b", 170)}, 1)
		r.Set(metrics.WorkerLag, shard, math.NaN())
		for i := range 30_000 {
			r.Observe(metrics.UpdateLatency, metrics.Labels{Operation: "many"}, time.Duration(i)*time.Second)
		}
		for range 250 {
			r.Observe(metrics.UpdateLatency, metrics.Labels{Operation: "few"}, time.Second)
		}
		time.Sleep(time.Minute)
		got := c.take()
		check.Equal(t, "metrics", slices.Sorted(maps.Keys(got)), []string{`shard_lag Seconds " " "\u00e9\x1b\`, "update_latency Seconds few", "update_latency Seconds many"})
		many := got["update_latency Seconds many"]
		check.Equal(t, "durations", []int{len(got["update_latency Seconds few"]), len(many)}, []int{250, 10_000})
		check.Equal(t, "the sample covers the whole minute", slices.Max(many) > 25_000, true)
	})
}

type full struct{}

var errFull = errors.New("disk full")

func (full) Write([]byte) (int, error) { return 0, errFull }

func TestFailuresAreReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		r, err := emf.New(full{}, emf.Config{Logger: logs.New(&log, zap.InfoLevel)})
		check.OK(t, err)
		r.Add(metrics.DataLost, shard, 1)
		time.Sleep(90 * time.Second)
		check.Is(t, r.Close(), errFull)
		check.Contains(t, log.String(), "disk full")
	})
	for _, namespace := range []string{"AWS/Kinesis", "é", strings.Repeat("n", 256)} {
		_, err := emf.New(full{}, emf.Config{Namespace: namespace})
		check.Contains(t, fmt.Sprint(err), "invalid namespace")
	}
}
