package kinesis_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/shardlease/shardlease/admin"
	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/consumer/kinesis"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/consumers"
	"github.com/shardlease/shardlease/internal/testkit/fakekinesis"
	"github.com/shardlease/shardlease/refresher"
)

// A history is a stream of one shard that was split and merged again once an hour, with a record each time.
type history struct {
	*consumers.Rig
	stream *fakekinesis.Stream
	source func() consumer.Source
	hours  int
	open   string
}

func withHistory(t *testing.T, hours int, test func(*history)) {
	bothWays(t, 1, func(r *rig) {
		h := &history{Rig: consumers.NewRig(r.T), stream: r.Stream, open: "0"}
		h.source = func() consumer.Source { return kinesis.New(r.Client(), r.source) }
		h.Config.LeaseDuration = 0
		r.SetRetention(365 * 24 * time.Hour)
		for range hours {
			h.stream.Put(h.open, []byte("old"))
			time.Sleep(time.Hour / 2)
			h.reshard()
			time.Sleep(time.Hour / 2)
		}
		test(h)
	})
}

func (h *history) reshard() {
	h.hours++
	left, right, merged := fmt.Sprint(h.hours, "l"), fmt.Sprint(h.hours, "r"), fmt.Sprint(h.hours)
	h.stream.Split(h.open, left, right)
	h.stream.AddShard(merged, left, right)
	h.open = merged
}

func (h *history) rows() (all, unfinished int) {
	listing, err := h.Store.List(h.Context(), refresher.Space{Kind: refresher.Leases, Group: "default"}, refresher.Consistent)
	check.OK(h, err)
	for _, row := range listing.Leases {
		if !row.Finished() {
			unfinished++
		}
	}
	return len(listing.Leases), unfinished
}

func TestShardsThatEndedBeforeTheStartAreNotRead(t *testing.T) {
	withHistory(t, 400, func(h *history) {
		h.Config.From = consumer.Latest()
		start := time.Now()
		worker := h.Start(h.source())
		h.stream.Put(h.open, []byte("new"))
		h.Expect(h.open, "new")
		check.Equal(h, "within a second", time.Since(start) < time.Second, true)

		time.Sleep(2 * time.Minute)
		rows, _ := h.rows()
		check.Equal(h, "rows", rows, 1)
		check.Equal(h, "problems and losses", worker.Problems()+h.Losses(), "")
	})
}

func TestAStartInTheMiddleOfTheHistoryLosesNothing(t *testing.T) {
	withHistory(t, 10, func(h *history) {
		h.Config.From = consumer.At(time.Now().Add(-3 * time.Hour))
		h.Start(h.source())
		for _, shard := range []string{"7", "8", "9"} {
			h.Expect(shard, "old")
		}
		rows, _ := h.rows()
		check.Equal(h, "rows", rows, 10)
	})
}

func TestAResetReadsOnlyTheShardsThatItNeeds(t *testing.T) {
	withHistory(t, 10, func(h *history) {
		h.Config.From = consumer.Latest()
		h.Start(h.source())
		h.AwaitHeld(1, 1)

		group := admin.Group{Store: h.Store, Logger: h.Config.Logger}
		twoHoursAgo := consumer.At(time.Now().Add(-2*time.Hour - time.Minute))
		plan, err := group.PlanReset(h.Context(), admin.Reset{Sources: []consumer.Source{h.source()}, To: twoHoursAgo})
		check.OK(h, err)
		check.OK(h, plan.Apply(h.Context()))
		_, unfinished := h.rows()
		check.Equal(h, "shards to read", unfinished, 7)
		h.Expect("8", "old")
		h.Expect("9", "old")
		check.Equal(h, "records from before", len(h.Handled("7")), 0)
	})
}

func TestAChildStartsWithoutAListingOfTheStream(t *testing.T) {
	withHistory(t, 0, func(h *history) {
		h.Start(h.source())
		h.stream.Put("0", []byte("first"))
		h.Expect("0", "first")
		time.Sleep(2 * time.Second)

		listings, start := h.stream.Calls("ListShards"), time.Now()
		h.reshard()
		h.stream.Put(h.open, []byte("next"))
		h.Expect(h.open, "next")
		check.Equal(h, "within a second", time.Since(start) < time.Second, true)
		check.Equal(h, "listings", h.stream.Calls("ListShards"), listings)
	})
}
