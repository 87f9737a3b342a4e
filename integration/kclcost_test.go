//go:build linux && interop && bench

package integration

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/feature/dynamodb/attributevalue"

	"github.com/shardlease/shardlease/internal/bench"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
	"github.com/shardlease/shardlease/internal/testkit/units"
)

// A till bills the requests that pass it. Every row here is under 1 KB, so a write is one unit.
type till struct {
	testing.TB
	mu          sync.Mutex
	bill        bench.Bill
	checkpoints float64
}

func (t *till) pass(r testserver.Request) {
	var request struct{ ConsistentRead bool }
	var reply struct{ Items []json.RawMessage }
	_, _ = json.Unmarshal(r.Body, &request), json.Unmarshal(r.Exchange(), &reply) // an error has no items
	size := 0
	for _, text := range reply.Items {
		item, err := attributevalue.UnmarshalMapJSON(text)
		check.OK(t, err)
		size += units.ItemSize(item)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	switch r.Operation {
	case "GetItem", "Query", "Scan":
		t.bill.Reads += units.Read(size, request.ConsistentRead)
	case "PutItem", "UpdateItem", "DeleteItem":
		t.bill.Writes++
		if bytes.Contains(r.Body, []byte(`"checkpoint"`)) {
			t.checkpoints++
		}
	}
}

func (t *till) take() (bill bench.Bill, checkpoints float64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	bill, checkpoints = t.bill, t.checkpoints
	t.bill, t.checkpoints = bench.Bill{}, 0
	return bill, checkpoints
}

// Who holds which shard makes no difference to the cost, so this does not wait for an even balance.
func TestBenchKCLCost(t *testing.T) {
	const shards, workers, period = 100, 3, 2 * time.Minute
	shared := newCluster(t, shards)
	shared.repeat(2*time.Second, func() error { return shared.put([]byte("data")) })
	all := append(slices.Clone(contenders),
		contender{name: "shardlease on a KCL table", kclTable: true},
		contender{name: "the same, --renewal per-worker", kclTable: true, flags: []string{"--renewal", "per-worker"}})
	sideBySide(t, shared, all, func(e *entry) {
		meter := &till{TB: e}
		e.intercept(meter.pass)
		// Polling is no part of this, and would load the machine.
		if e.line == "" {
			e.flags = append(slices.Clone(e.flags), "--poll-every", "2s")
		} else {
			e.flags = append(slices.Clone(e.flags), "--poll-millis", "2000")
		}
		start := time.Now()
		for range workers {
			e.join()
		}
		e.until("every shard", start, shards, func(delivery) bool { return true })
		time.Sleep(time.Minute)
		meter.take()
		time.Sleep(period)
		bill, checkpoints := meter.take()
		seconds := period.Seconds()
		e.row("Units a second, 100 shards, 3 workers", fmt.Sprintf("%.1f: %.1f writes, of which %.1f are checkpoints, and %.1f reads",
			bill.Units()/seconds, bill.Writes/seconds, checkpoints/seconds, bill.Reads/seconds))
	})
}
