package layout_test

import (
	"testing"
	"time"

	"github.com/shardlease/shardlease/internal/layout"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/refresher"
)

func TestTimedReadsBackAndIsChecked(t *testing.T) {
	at := layout.Native("table", refresher.Space{Kind: refresher.Machines})
	stored := func(timed refresher.Timed) (refresher.Lease, error) {
		item, err := at.Encode(refresher.Lease{Key: "7", Timed: &timed})
		check.OK(t, err)
		return layout.Decode(item)
	}
	now := time.Date(2027, 1, 2, 3, 4, 5, 6, time.UTC)
	timed := refresher.Timed{Holder: "h", Duration: time.Second + 1, Fence: 3, RenewedAt: now, Watermark: now.Add(time.Hour), Stable: true}
	lease, err := stored(timed)
	check.OK(t, err)
	timed.Duration = 1001 * time.Millisecond
	check.Equal(t, "with its duration rounded up", *lease.Timed, timed)

	for _, bad := range []refresher.Timed{{}, {Duration: 25 * time.Hour}, {Duration: time.Second, Fence: -1}} {
		_, err := stored(bad)
		check.Is(t, err, refresher.ErrUnreadable, "out of range")
	}
}
