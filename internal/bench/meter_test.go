package bench

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shardlease/shardlease/internal/layout"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/internal/testkit/units"
	"github.com/shardlease/shardlease/refresher"
)

func TestMeterFollowsTheBillingRules(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		roster := refresher.Space{Kind: refresher.Roster, Group: "g"}
		small := refresher.Lease{Key: "k", Counter: 12345}
		item, err := layout.Native("t", roster).Encode(small)
		check.OK(t, err)
		// leaseSpace and roster#0#g, leaseKey and k, leaseCounter and five digits, format and one.
		check.Equal(t, "size", units.ItemSize(item), (10+10)+(8+1)+(12+4)+(6+2))

		big := refresher.Lease{Key: "k", Owner: strings.Repeat("o", 4100)}
		var m Meter
		m.Record(faulty.Call{Op: faulty.Create, Space: roster, Key: "k", Next: big}, nil)
		m.Record(faulty.Call{Op: faulty.Swap, Space: roster, Key: "k", Next: small}, refresher.ErrConflict)
		m.Record(faulty.Call{Op: faulty.Get, Space: roster, Key: "k"}, nil)
		time.Sleep(time.Second)
		m.Record(faulty.Call{Op: faulty.List, Space: roster, Freshness: refresher.Eventual}, nil)
		m.Record(faulty.Call{Op: faulty.List, Space: refresher.Space{Kind: refresher.Leases}}, nil)
		check.Equal(t, "bill", m.Take(), Bill{Reads: 2 + 1 + 16, Writes: 5 + 5, PeakReads: 2, PeakWrites: 10})
	})
}
