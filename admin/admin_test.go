package admin_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap"

	"github.com/shardlease/shardlease/admin"
	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/consumer/kinesis"
	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/consumers"
	"github.com/shardlease/shardlease/internal/testkit/fakekinesis"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/refresher"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A rig has a Kinesis stream "s" of two shards, and an operator whose calls can be made to fail.
type rig struct {
	*consumers.Rig
	stream   *fakekinesis.Stream
	operator *faulty.Store
	group    admin.Group

	mu     sync.Mutex
	order  []string // the data of every record handled
	fences map[string]int64
}

func withRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{Rig: consumers.NewRig(t), stream: fakekinesis.New(2), fences: map[string]int64{}}
		r.operator = &faulty.Store{Inner: r.Store}
		r.group = admin.Group{Store: r.operator, Logger: zap.NewNop()}
		r.Config.Handler = func(_ context.Context, batch consumer.Batch) error {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.fences[batch.Shard.ID] = batch.Shard.Fence()
			for _, record := range batch.Records {
				r.order = append(r.order, string(record.Data))
			}
			return nil
		}
		test(r)
	})
}

func (r *rig) source() consumer.Source {
	return kinesis.New(r.stream.Client(), kinesis.Config{Stream: fakekinesis.Name})
}

func (r *rig) start() *consumers.Worker { return r.Start(r.source()) }

func (r *rig) put(shard, words string) {
	for _, word := range strings.Fields(words) {
		r.stream.Put(shard, []byte(word))
		time.Sleep(2 * time.Second)
	}
}

// news returns what has been handled since it was last called, once the fleet has had time.
func (r *rig) news() string {
	time.Sleep(20 * time.Second)
	r.mu.Lock()
	defer r.mu.Unlock()
	news := strings.Join(r.order, " ")
	r.order = nil
	return news
}

func (r *rig) childFence() int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.fences["2"]
}

func (r *rig) plan(reset admin.Reset) *admin.Plan {
	r.Helper()
	reset.Sources = []consumer.Source{r.source()}
	plan, err := r.group.PlanReset(r.Context(), reset)
	check.OK(r, err)
	return plan
}

func (r *rig) status() coordinator.Status {
	status, err := coordinator.ReadStatus(r.Context(), r.Store, "")
	check.OK(r, err)
	return status
}

func (r *rig) counts() string {
	var counts []string
	for _, w := range r.status().Workers {
		counts = append(counts, fmt.Sprint(w.State, " ", w.Leases))
	}
	slices.Sort(counts)
	return strings.Join(counts, ", ")
}

func (r *rig) rows(kind refresher.Kind) []refresher.Lease {
	listing, err := refresher.New(r.Store, refresher.Space{Kind: kind, Group: "default"}, time.Second).List(r.Context(), refresher.Consistent)
	check.OK(r, err)
	return listing.Leases
}

// forbidWrites fails the test if the operator writes before allow is called.
func (r *rig) forbidWrites() (allow func()) {
	r.operator.Set(func(_ context.Context, c faulty.Call) error {
		if c.Writes() {
			r.Errorf("wrote %q", c.Key)
		}
		return c.Send()
	})
	return func() { r.operator.Set(nil) }
}

func changes(plan *admin.Plan) string {
	position := func(c *refresher.Checkpoint) string {
		if c == nil {
			return "none"
		}
		return c.Position
	}
	var lines []string
	for _, c := range plan.Changes {
		lines = append(lines, c.Key+" "+position(c.From)+">"+position(c.To))
	}
	return strings.Join(lines, ", ")
}
