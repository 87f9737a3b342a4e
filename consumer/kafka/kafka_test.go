package kafka_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/consumer/kafka"
	"github.com/shardlease/shardlease/consumer/sourcetest"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/consumers"
	"github.com/shardlease/shardlease/internal/testkit/testkafka"
	"github.com/shardlease/shardlease/refresher"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A rig has a topic of two partitions.
type rig struct {
	*consumers.Rig
	testkafka.Kafka
	topic   *testkafka.Topic
	cfg     kafka.Config
	options []kgo.Opt
}

func newRig(t *testing.T, k testkafka.Kafka) *rig {
	r := &rig{Rig: consumers.NewRig(t), Kafka: k, topic: k.NewTopic(t, 2)}
	r.Config.CheckpointEvery = time.Second
	return r
}

// source is wrapped, as for tracing, which must cost it nothing that it can do.
func (r *rig) source() consumer.Source {
	return struct{ consumer.Source }{kafka.New(r.Client(r, r.options...), r.cfg).Topic(r.topic.Name)}
}

func (r *rig) start() *consumers.Worker { return r.Start(r.source()) }

func (r *rig) put(partition int32, words string) {
	for _, word := range strings.Fields(words) {
		check.OK(r, r.topic.Produce(&kgo.Record{Partition: partition, Value: []byte(word)}))
	}
}

// begin writes to partition 0 in a transaction.
func (r *rig) begin(words string) (end func(kgo.TransactionEndTry)) {
	client := r.Client(r, kgo.TransactionalID(r.topic.Name+words), kgo.DefaultProduceTopic(r.topic.Name))
	check.OK(r, client.BeginTransaction())
	for _, word := range strings.Fields(words) {
		check.OK(r, client.ProduceSync(r.Context(), kgo.StringRecord(word)).FirstErr())
	}
	return func(how kgo.TransactionEndTry) { check.OK(r, client.EndTransaction(r.Context(), how)) }
}

func (r *rig) awaitCheckpoint(position string) {
	r.Helper()
	r.Await("checkpoint "+position, func() bool { return r.Checkpoint(r.topic.Name+"/0").Position == position })
}

func (r *rig) awaitCommitted(group string, want ...int64) {
	r.Helper()
	r.Await(fmt.Sprint("committed offsets ", want), func() bool {
		offsets, _ := r.topic.Admin.FetchOffsets(r.Context(), group)
		for partition, at := range want {
			if got, ok := offsets.Lookup(r.topic.Name, int32(partition)); !ok || got.At != at {
				return false
			}
		}
		return true
	})
}

var oldest = refresher.Checkpoint{Position: refresher.TrimHorizon}

// These run on kfake, and with the interop tag on a real broker.
func TestKafka(t *testing.T) {
	with := anyKafka(t)
	t.Run("contract", func(t *testing.T) {
		sourcetest.Run(t, func(t *testing.T, test func(*testing.T, sourcetest.Stream)) {
			with(t, func(t *testing.T, k testkafka.Kafka) {
				r := newRig(t, k)
				test(t, sourcetest.Stream{
					Source: r.source,
					Put: func(shard string, data []byte) {
						partition, _ := strconv.Atoi(shard)
						check.OK(t, r.topic.Produce(&kgo.Record{Partition: int32(partition), Value: data}))
					},
					Grow:     func() { r.topic.Grow(3) },
					Recreate: r.topic.Recreate,
					Expire:   func() { r.topic.DeleteBefore(0, -1) },
				})
			})
		})
	})
	for name, test := range map[string]func(*rig){
		"records keep all that they have":              (*rig).wholeRecords,
		"only committed records are delivered":         (*rig).committedOnly,
		"uncommitted records can be asked for":         (*rig).uncommitted,
		"a marker waits for earlier acknowledgements":  (*rig).markerAfterAcks,
		"an open transaction shows as lag":             (*rig).openTransaction,
		"compacted gaps are neither lag nor loss":      (*rig).compacted,
		"deleting what was read is no loss":            (*rig).deletedAfterReading,
		"a loss before the first read is reported":     (*rig).deletedBeforeReading,
		"latest goes by offset, whatever the times":    (*rig).latestByOffset,
		"a group's offsets are taken over once":        (*rig).fromGroup,
		"checkpoints are mirrored":                     (*rig).mirror,
		"a mirror group with members is reported":      (*rig).mirrorRefused,
		"topics share a client":                        (*rig).topics,
		"a checkpoint past the end starts again":       (*rig).pastTheEnd,
		"bad settings are named, and nothing is saved": (*rig).badSettings,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			with(t, func(t *testing.T, k testkafka.Kafka) { test(newRig(t, k)) })
		})
	}
}

func (r *rig) wholeRecords() {
	at := time.Now().Add(-time.Hour).Truncate(time.Millisecond)
	check.OK(r, r.topic.Produce(
		&kgo.Record{Timestamp: at},
		&kgo.Record{Timestamp: at.Add(time.Millisecond), Key: []byte{}, Value: []byte{}},
		&kgo.Record{Timestamp: at, Key: []byte{0xff}, Value: []byte("v"), Headers: []kgo.RecordHeader{{Key: "h", Value: []byte("1")}, {Key: "h"}, {Value: []byte{}}}},
	))
	check.Equal(r, "records", consumers.Read(r.T, consumers.Open(r.T, r.source(), "0", oldest), 3), []consumer.Record{
		{Position: "0", Time: at, NullKey: true},
		{Position: "1", Time: at.Add(time.Millisecond), Data: []byte{}},
		{Position: "2", Time: at, Key: "\xff", Data: []byte("v"), Headers: []consumer.Header{{Key: "h", Value: []byte("1")}, {Key: "h"}, {Value: []byte{}}}},
	})
}

// This is on real time, because the zstd decoder has a finalizer.
func TestEveryCompression(t *testing.T) {
	r := newRig(t, testkafka.Fake(t))
	var words []string
	for i, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		client := r.Client(r, kgo.ProducerBatchCompression(codec), kgo.DefaultProduceTopic(r.topic.Name), kgo.ProducerLinger(50*time.Millisecond))
		first, second := strings.Repeat(strconv.Itoa(i), 500), strings.Repeat("x", 500)
		check.OK(r, client.ProduceSync(r.Context(), kgo.StringRecord(first), kgo.StringRecord(second)).FirstErr())
		words = append(words, first, second)
	}
	r.start()
	r.Expect("0", strings.Join(words, " "))
	inBatch := consumers.Read(r.T, consumers.Open(r.T, r.source(), "0", r.Handled("0")[2].Checkpoint()), 1)
	check.Equal(r, "the record after one inside a batch", inBatch[0].Position, "3")
}

func (r *rig) committedOnly() {
	r.cfg.MirrorGroup = r.topic.Name
	client := r.Client(r, kgo.TransactionalID(r.topic.Name), kgo.DefaultProduceTopic(r.topic.Name))
	other := r.begin("long")
	for i, how := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit, kgo.TryAbort, kgo.TryAbort, kgo.TryCommit, kgo.TryAbort} {
		check.OK(r, client.BeginTransaction())
		for range 2 {
			check.OK(r, client.ProduceSync(r.Context(), kgo.StringRecord(strconv.Itoa(i))).FirstErr())
		}
		check.OK(r, client.EndTransaction(r.Context(), how))
	}
	other(kgo.TryCommit)
	r.start()
	r.Expect("0", "long 1 1 4 4")
	r.awaitCommitted(r.topic.Name, 20, 0) // the end, past the markers
	check.Equal(r, "losses", r.Losses(), "")
	fromInside := consumers.Read(r.T, consumers.Open(r.T, r.source(), "0", refresher.Checkpoint{Position: "1"}), 1)
	check.Equal(r, "the first record from inside an aborted transaction", fromInside[0].Position, "4")
}

func (r *rig) uncommitted() {
	r.cfg.ReadUncommitted = true
	r.begin("aborted")(kgo.TryAbort)
	r.begin("open")
	r.start()
	r.Expect("0", "aborted open")
}

func (r *rig) markerAfterAcks() {
	var shard atomic.Pointer[consumer.Shard]
	r.Config.ManualAck = true
	r.Config.Handler = func(_ context.Context, batch consumer.Batch) error {
		shard.Store(batch.Shard)
		return nil
	}
	r.begin("a b")(kgo.TryCommit)
	r.start()
	r.Expect("0", "a b")
	check.OK(r, shard.Load().Ack(r.Handled("0")[0]))
	time.Sleep(3 * time.Second)
	r.awaitCheckpoint("0")
	check.OK(r, shard.Load().Ack(r.Handled("0")[1]))
	r.awaitCheckpoint("2")
}

func (r *rig) openTransaction() {
	end := r.begin("open")
	r.put(0, "behind")
	reader := consumers.Open(r.T, r.source(), "0", oldest)
	read := func() consumer.Page {
		page, err := reader.Read(r.Context(), &consumers.Room{})
		check.OK(r, err)
		return page
	}
	read()
	page := read()
	check.Equal(r, "it is empty, behind and not idle", len(page.Records) == 0 && page.Lag > time.Second && page.IdleUntil.IsZero(), true)
	end(kgo.TryAbort)
	check.Equal(r, "record", string(consumers.Read(r.T, reader, 1)[0].Data), "behind")
	check.Equal(r, "lag", read().Lag, 0)
}

func (r *rig) compacted() {
	r.topic = r.NewTopic(r, 1, "cleanup.policy", "compact", "segment.ms", "100", "min.cleanable.dirty.ratio", "0")
	put := func(key, value string) { check.OK(r, r.topic.Produce(kgo.KeyStringRecord(key, value))) }
	put("kept", "a")
	w := r.start()
	r.Expect("0", "a")
	check.OK(r, w.Stop())
	put("k", "replaced")
	put("k", "b")
	time.Sleep(time.Second)
	put("last", "c")
	r.awaitCompaction("0", "2")
	var lag atomic.Int64
	r.Config.Handler = func(_ context.Context, batch consumer.Batch) error {
		lag.Store(int64(batch.Lag))
		return nil
	}
	r.start()
	r.Expect("0", "a b c")
	check.Equal(r, "losses and lag", r.Losses()+time.Duration(lag.Load()).String(), "0s")
}

// awaitCompaction waits until partition 0 has nothing between two offsets.
func (r *rig) awaitCompaction(after, next string) {
	r.Await("compaction", func() bool {
		if r.Fake != nil {
			r.Fake.Compact()
		}
		reader := consumers.Open(r.T, r.source(), "0", refresher.Checkpoint{Position: after, Epoch: -1})
		defer time.Sleep(time.Second)
		return consumers.Read(r.T, reader, 1)[0].Position == next
	})
}

func (r *rig) deletedAfterReading() {
	r.begin("a")(kgo.TryCommit)
	w := r.start()
	r.awaitCheckpoint("1")
	check.OK(r, w.Stop())
	r.topic.DeleteBefore(0, -1)
	r.put(0, "b")
	r.start()
	r.Expect("0", "a b")
	check.Equal(r, "losses", r.Losses(), "")
}

func (r *rig) deletedBeforeReading() {
	r.put(1, "old")
	r.topic.DeleteBefore(1, -1)
	w := r.start()
	r.AwaitHeld(2, 1)
	check.OK(r, w.Stop())
	r.put(0, "x y z")
	r.topic.DeleteBefore(0, -1)
	w = r.start()
	r.awaitCheckpoint("2")
	check.OK(r, w.Stop())
	r.put(0, "a")
	r.start()
	r.Expect("0", "a")
	check.Equal(r, "losses", r.Losses(), "0: offsets 0 to 2 were deleted before they were read")
}

func (r *rig) latestByOffset() {
	check.OK(r, r.topic.Produce(&kgo.Record{Value: []byte("before"), Timestamp: time.Now().Add(30 * time.Minute)}))
	end := r.begin("open")
	r.Config.From = consumer.Latest()
	w := r.start()
	r.AwaitHeld(2, 1)
	check.OK(r, w.Stop())
	end(kgo.TryCommit)
	check.OK(r, r.topic.Produce(&kgo.Record{Value: []byte("after"), Timestamp: time.Now().Add(-time.Hour)}))
	r.start()
	r.Expect("0", "open after")
}

func (r *rig) fromGroup() {
	r.put(0, "a b c")
	r.put(1, "x")
	r.cfg.FromGroup = r.topic.Name
	check.Is(r, r.start().Wait(), refresher.ErrInvalid, r.cfg.FromGroup, "no committed offsets")
	offsets := kadm.Offsets{}
	offsets.AddOffset(r.topic.Name, 0, 2, -1)
	check.OK(r, r.topic.Admin.CommitAllOffsets(r.Context(), r.cfg.FromGroup, offsets))
	w := r.start()
	r.Expect("0", "c")
	r.Expect("1", "x")
	check.OK(r, w.Stop())
	_, err := r.topic.Admin.DeleteGroup(r.Context(), r.cfg.FromGroup)
	check.OK(r, err)
	r.put(0, "d")
	r.start()
	r.Expect("0", "c d")
}

func (r *rig) mirror() {
	r.cfg.MirrorGroup = r.topic.Name
	r.put(0, "a b")
	w := r.start()
	r.awaitCommitted(r.topic.Name, 2, 0)
	_, err := r.topic.Admin.DeleteGroup(r.Context(), r.topic.Name)
	check.OK(r, err)
	r.awaitCommitted(r.topic.Name, 2, 0) // idle partitions are committed again
	check.OK(r, w.Stop())

	r.Config.CheckpointEvery = time.Hour
	r.put(1, "x")
	w = r.start()
	r.Expect("1", "x")
	check.OK(r, w.Stop())
	r.awaitCommitted(r.topic.Name, 2, 1)

	r.put(1, "y")
	w = r.start()
	r.Expect("1", "x y")
	check.OK(r, w.Remove(r.topic.Name))
	check.OK(r, w.Stop())
	r.awaitCommitted(r.topic.Name, 2, 2)
}

func (r *rig) mirrorRefused() {
	r.cfg.MirrorGroup = r.topic.Name
	r.put(0, "a")
	member := r.Client(r, kgo.ConsumerGroup(r.topic.Name), kgo.ConsumeTopics(r.topic.Name))
	check.OK(r, member.PollFetches(r.Context()).Err())
	w := r.start()
	r.Expect("0", "a")
	r.Await("the problem", func() bool { return strings.Contains(w.Problems(), "the group has members") })
	member.LeaveGroup()
	r.Await("health", func() bool { return w.Problems() == "" })
}

func (r *rig) topics() {
	second := r.NewTopic(r, 3)
	cluster := kafka.New(r.Client(r), kafka.Config{AliasPrefix: "east."})
	r.Start(cluster.Topic(r.topic.Name), cluster.Topic(second.Name))
	r.AwaitHeld(5, 1)
	r.put(0, "first")
	r.Expect("0", "first")
	check.OK(r, second.Produce(kgo.StringRecord("second")))
	r.Expect("0", "first second")
	r.Await("its checkpoint", func() bool { return r.Checkpoint("east."+second.Name+"/0").Position == "0" })
}

func (r *rig) pastTheEnd() {
	r.put(0, "a b")
	page, err := consumers.Open(r.T, r.source(), "0", refresher.Checkpoint{Position: "99", Epoch: -1}).Read(r.Context(), &consumers.Room{})
	check.OK(r, err)
	check.Contains(r, fmt.Sprint(page.Lost), "truncated", "ends before offset 2", "read to 99")
	check.Equal(r, "first record", page.Records[0].Position, "0")
}

func (r *rig) badSettings() {
	client := r.Client(r)
	for words, source := range map[string]consumer.Source{
		`"missing": it does not exist`: kafka.New(client, r.cfg).Topic("missing"),
		`topic name "a b"`:             kafka.New(client, r.cfg).Topic("a b"),
		"client: it is nil":            kafka.New(nil, r.cfg).Topic("t"),
		"consumes by itself":           kafka.New(r.Client(r, kgo.ConsumeTopics(r.topic.Name)), r.cfg).Topic("t"),
	} {
		check.Is(r, r.Start(r.source(), source).Wait(), refresher.ErrInvalid, words)
	}
	listing, err := r.Store.List(r.Context(), refresher.Space{Kind: refresher.Streams, Group: "default"}, refresher.Consistent)
	check.OK(r, err)
	check.Equal(r, "streams stored", len(listing.Leases), 0)
	topics, err := r.topic.Admin.ListTopics(r.Context())
	check.OK(r, err)
	check.Equal(r, "the missing topic was created", topics.Has("missing"), false)
}
