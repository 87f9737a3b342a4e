package kinesis_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/consumer/kinesis"
	source "github.com/shardlease/shardlease/consumer/memory"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/fakekinesis"
	"github.com/shardlease/shardlease/refresher"
)

type kclTable struct {
	refresher.Store
	created time.Time
}

func (t kclTable) Open(context.Context, ...refresher.Kind) (refresher.Traits, error) {
	return refresher.Traits{KCL: true, Created: t.created}, nil
}

var leaseSpace = refresher.Space{Kind: refresher.Leases, Group: "default"}

var position = fakekinesis.Position

// left returns a row as a KCL worker leaves it when it stops.
func left(key, at string, parents ...string) refresher.Lease {
	return refresher.Lease{Key: key, Owner: "java", Counter: 7, Parents: parents, Progress: refresher.Progress{Checkpoint: refresher.Checkpoint{Position: at}}}
}

func under(prefix string, row refresher.Lease) refresher.Lease {
	row.Key, row.PrefixLen = prefix+row.Key, len(prefix)
	return row
}

// inherit makes the rig's store a KCL table with these rows.
func (r *rig) inherit(rows ...refresher.Lease) {
	r.store = kclTable{r.store, time.Now()}
	for _, row := range rows {
		check.OK(r, r.store.Create(r.Context(), leaseSpace, row))
	}
}

func (r *rig) byKey() map[string]refresher.Lease {
	listing, err := r.store.List(r.Context(), leaseSpace, refresher.Consistent)
	check.OK(r, err)
	rows := map[string]refresher.Lease{}
	for _, row := range listing.Leases {
		rows[row.Key] = row
	}
	return rows
}

func (r *rig) checkpoints() map[string]string {
	positions := map[string]string{}
	for key, row := range r.byKey() {
		positions[key] = row.Checkpoint.Position
	}
	return positions
}

func (r *rig) expectRefusal(want error, words ...string) {
	r.Helper()
	before, w := r.byKey(), r.start()
	time.Sleep(time.Minute)
	check.Is(r, w.stop(), want, words...)
	check.Equal(r, "rows", r.byKey(), before)
}

func TestTakeoverResumesInsideAnAggregateAndShowsWhatWasPending(t *testing.T) {
	bothWays(t, 1, func(r *rig) {
		r.put("0", 1)
		r.Put("0", fakekinesis.Aggregate("a", "b", "c"))
		row := left("0", position(2))
		row.Pending = &refresher.Pending{Position: position(2), SubSequence: 2, State: []byte("state")}
		r.inherit(row)
		r.cfg.Handler = func(_ context.Context, batch consumer.Batch) error {
			check.Equal(r, "pending", batch.Shard.Pending(), row.Pending)
			check.Equal(r, "shard", batch.Shard.Stream+" "+batch.Shard.ID, "s 0")
			return nil
		}
		w := r.start()
		r.expect(30*time.Second, []string{"b", "c"})
		check.OK(r, w.stop())
		got := r.byKey()["0"]
		check.Equal(r, "sub-sequence", got.Checkpoint.SubSequence, 2)
		check.Equal(r, "pending", got.Pending, nil)
	})
}

func TestAPendingShardEndLastsUntilTheShardEnds(t *testing.T) {
	polling(t, 1, func(r *rig) {
		for range 3 {
			r.Put("0", nil)
		}
		row := left("0", position(1))
		row.Pending = &refresher.Pending{Position: refresher.ShardEnd}
		r.inherit(row)
		r.start()
		time.Sleep(30 * time.Second)
		check.Equal(r, "pending", r.byKey()["0"].Pending, row.Pending)
		long := refresher.Checkpoint{Position: "49681783336268438711744657978779294390917773882707410962"}
		check.Equal(r, "order", long.Compare(refresher.Checkpoint{Position: refresher.ShardEnd}), -1)
	})
}

func TestInheritedLatestMeansSinceTheTableWasMade(t *testing.T) {
	bothWays(t, 1, func(r *rig) {
		r.put("0", 2)
		time.Sleep(time.Minute)
		r.inherit(left("0", refresher.Latest))
		made := time.Now()
		time.Sleep(time.Minute)
		w := r.start()
		r.expect(30*time.Second, nil)
		check.OK(r, w.stop())
		at := r.byKey()["0"].Checkpoint
		check.Equal(r, "sentinel", at.Position, refresher.Latest)
		check.Equal(r, "its time is the table's", at.Time.Equal(made), true)
		r.put("0", 2)
		time.Sleep(time.Minute)
		r.start()
		r.expect(10*time.Second, numbers(3, 4))
	})
}

func TestWhatKCLHadNotCheckpointedAtLatestIsNotSkipped(t *testing.T) {
	polling(t, 1, func(r *rig) {
		r.inherit(left("0", refresher.Latest))
		r.put("0", 3)
		time.Sleep(time.Minute)
		r.start()
		r.expect(time.Minute, numbers(1, 3))
	})
}

func TestEarlierTimeGivenAfterARewindInKCLIsHonoured(t *testing.T) {
	polling(t, 1, func(r *rig) {
		rewound := time.Now()
		r.put("0", 1)
		time.Sleep(time.Minute)
		r.inherit(left("0", position(1)))
		r.cfg.From = consumer.At(time.Now())
		r.runThenReturnToKCL(func(row *refresher.Lease) { row.Checkpoint = refresher.Checkpoint{Position: refresher.AtTimestamp} })
		r.cfg.From = consumer.At(rewound)
		r.start()
		r.expect(time.Minute, numbers(1, 1))
	})
}

func TestIdleShardThatKCLHeldPastTheRetentionHasLostNothing(t *testing.T) {
	polling(t, 1, func(r *rig) {
		r.put("0", 1)
		r.inherit(left("0", refresher.TrimHorizon))
		r.runThenReturnToKCL(func(*refresher.Lease) {})
		time.Sleep(fakekinesis.Retention + 2*time.Hour)
		r.put("0", 1)
		r.start()
		r.expect(5*time.Minute, numbers(1, 2))
		check.Equal(r, "losses", r.lost(), "")
	})
}

func (r *rig) runThenReturnToKCL(change func(*refresher.Lease)) {
	w := r.start()
	time.Sleep(time.Minute)
	check.OK(r, w.stop())
	row := r.byKey()["0"]
	next := row
	next.Owner, next.Counter = "java", row.Counter+1
	change(&next)
	check.OK(r, r.store.Swap(r.Context(), leaseSpace, row, next))
}

func TestMultiStreamKeysKeepTheirAccount(t *testing.T) {
	const prefix = "111111111111:s:1:"
	polling(t, 1, func(r *rig) {
		r.put("0", 3)
		r.inherit(under(prefix, left("0", position(1))))
		r.start()
		r.expect(time.Minute, numbers(2, 3))
		check.Equal(r, "checkpoints", r.checkpoints(), map[string]string{prefix + "0": position(3)})
	})
	polling(t, 1, func(r *rig) {
		r.inherit(under(prefix, left("0", position(99))))
		r.expectRefusal(refresher.ErrInvalid, "not those of stream")
	})
}

func TestFinishedLeaseThatKCLHoldsGoesOnceNoChildWaits(t *testing.T) {
	polling(t, 2, func(r *rig) {
		r.put("0", 1)
		r.put("1", 2)
		r.AddShard("2", "0", "1")
		r.inherit(left("0", refresher.ShardEnd), left("1", position(2)))
		r.cfg.LeaseDuration = time.Minute // KCL's leases outlast the first wait
		r.start()
		r.expect(40*time.Second, nil)
		check.Equal(r, "checkpoints", r.checkpoints(), map[string]string{"0": refresher.ShardEnd, "1": position(2), "2": refresher.TrimHorizon})
		for _, key := range []string{"0", "1"} {
			row := r.byKey()[key]
			next := row
			next.Counter, next.Checkpoint.Position = row.Counter+1, refresher.ShardEnd
			check.OK(r, r.store.Swap(r.Context(), leaseSpace, row, next))
		}
		r.expect(5*time.Minute, nil)
		check.Equal(r, "checkpoints", r.checkpoints(), map[string]string{"2": refresher.TrimHorizon})
	})
}

func TestInheritedTimestampNeedsTheUsersTime(t *testing.T) {
	for _, sentinel := range []string{refresher.AtTimestamp, refresher.Latest} {
		polling(t, 1, func(r *rig) {
			r.put("0", 2)
			time.Sleep(time.Minute)
			configured := time.Now()
			r.put("0", 2)
			time.Sleep(time.Minute)
			if r.inherit(left("0", sentinel)); sentinel == refresher.AtTimestamp {
				r.expectRefusal(refresher.ErrInvalid, "AT_TIMESTAMP", "--from")
			}
			r.cfg.From = consumer.At(configured)
			w := r.start()
			time.Sleep(time.Second)
			check.OK(r, w.stop())

			r.cfg.From = consumer.Start{} // only the first worker needs it
			r.start()
			r.expect(15*time.Second, numbers(3, 4))
		})
	}
}

func TestNewLeasesAtLatestUseTheSentinelThatKCLCanResolve(t *testing.T) {
	polling(t, 1, func(r *rig) {
		r.inherit()
		r.cfg.From = consumer.Latest()
		r.start()
		time.Sleep(time.Second)
		check.Equal(r, "checkpoints", r.checkpoints(), map[string]string{"0": refresher.Latest})
		check.Equal(r, "hash keys", r.byKey()["0"].HashRange, refresher.HashRange{First: "00", Last: "09"})
	})
}

func TestAncestorsThatKCLRemovedStayAway(t *testing.T) {
	polling(t, 1, func(r *rig) {
		for generation := range 3 {
			r.put(strconv.Itoa(generation), 1)
			r.AddShard(strconv.Itoa(generation+1), strconv.Itoa(generation))
		}
		r.put("3", 2)
		row := left("3", refresher.TrimHorizon, "2")
		row.Owner, row.Counter = "", 0
		r.inherit(row)
		r.start()
		r.expect(3*time.Minute, numbers(4, 5))
		check.Equal(r, "checkpoints", r.checkpoints(), map[string]string{"3": position(5)})
	})
}

func TestDescendantsOfAnInheritedLeaseAreReadWholeWhateverTheStart(t *testing.T) {
	polling(t, 2, func(r *rig) {
		r.put("0", 2)
		r.AddShard("2", "0")
		r.put("2", 1)
		r.AddShard("3", "1", "2")
		r.put("3", 1)
		time.Sleep(time.Minute)
		r.inherit(left("0", position(1)), left("1", refresher.ShardEnd))
		r.cfg.From = consumer.Latest()
		r.start()
		r.expect(time.Minute, numbers(2, 4))
		check.Equal(r, "the owner of the finished lease", r.byKey()["1"].Owner, "")
	})
}

func TestChildOfAnExpiredShardIsReadWholeWhateverTheStart(t *testing.T) {
	polling(t, 1, func(r *rig) {
		r.put("0", 2)
		r.AddShard("1", "0")
		time.Sleep(fakekinesis.Retention)
		r.put("1", 2)
		time.Sleep(time.Hour)
		r.inherit(left("0", position(1)))
		r.cfg.From = consumer.Latest()
		r.start()
		r.expect(time.Minute, numbers(3, 4))
		check.Equal(r, "losses reported", len(r.losses), 1)
	})
}

func TestMultiStreamKeysKeepTheirEpoch(t *testing.T) {
	const ours, other = "123456789012:s:1:", "123456789012:other:1:"
	polling(t, 1, func(r *rig) {
		r.put("0", 2)
		r.AddShard("1", "0")
		r.put("1", 1)
		r.inherit(under(ours, left("0", position(1))), under(other, left("0", position(99))))
		r.start()
		r.expect(time.Minute, numbers(2, 3))
		check.Equal(r, "checkpoints", r.checkpoints(), map[string]string{ours + "0": refresher.ShardEnd, ours + "1": position(3), other + "0": position(99)})
		check.Equal(r, "the other stream's owner", r.byKey()[other+"0"].Owner, "java")
	})
	polling(t, 1, func(r *rig) {
		r.inherit(under(other, left("0", position(99))))
		created := "123456789012:s:" + strconv.FormatInt(time.Now().Unix(), 10) + ":"
		r.start()
		time.Sleep(time.Second)
		check.Equal(r, "checkpoints", r.checkpoints(), map[string]string{created + "0": refresher.TrimHorizon, other + "0": position(99)})
	})
	polling(t, 1, func(r *rig) {
		r.inherit(under(ours, left("0", position(1))), under("123456789012:s:2:", left("0", position(1))))
		r.expectRefusal(refresher.ErrInvalid, ours, "s:2:")
	})
}

func TestAnotherStreamsTableIsRefusedAndLeftAsItIs(t *testing.T) {
	resized := left("0", refresher.TrimHorizon)
	resized.HashRange = refresher.HashRange{First: "0", Last: "5"}
	for words, row := range map[string]refresher.Lease{"never had": left("7", position(1)), "other hash keys": resized, strconv.Quote(position(99)): left("0", position(99))} {
		polling(t, 1, func(r *rig) {
			r.inherit(row)
			r.expectRefusal(refresher.ErrInvalid, "not those of stream", words)
		})
	}
}

func TestSingleStreamTableHasRoomForOneKinesisStream(t *testing.T) {
	polling(t, 1, func(r *rig) {
		r.inherit(left("0", refresher.TrimHorizon))
		second := kinesis.Config{Stream: fakekinesis.Name, Alias: "second"}
		r.cfg.Sources = []consumer.Source{kinesis.New(r.Client(), second)}
		r.expectRefusal(refresher.ErrInvalid, "room for one")
		r.cfg.Sources = []consumer.Source{source.New("topic", "0")}
		r.expectRefusal(refresher.ErrTable, "Kinesis shards alone", `"topic"`)

		r.cfg.Sources = nil
		w := r.start()
		time.Sleep(time.Second)
		check.Is(r, w.Add(r.Context(), kinesis.New(r.Client(), second)), refresher.ErrInvalid, "single-stream")
		check.OK(r, w.stop())
		r.source = second
		r.expectRefusal(refresher.ErrInvalid, `holds the leases of "s"`)
	})
}
