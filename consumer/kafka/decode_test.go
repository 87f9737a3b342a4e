package kafka

import (
	"encoding/binary"
	"flag"
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"strconv"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/internal/allowance"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/consumers"
)

// seal fills in a batch's length and crc.
func seal(batch []byte) []byte {
	binary.BigEndian.PutUint32(batch[lengthAt:], uint32(len(batch)-lengthEnd))
	if batch[formatAt] == currentFormat {
		binary.BigEndian.PutUint32(batch[formatAt+1:], crc32.Checksum(batch[checkedFrom:], castagnoli))
	} else {
		binary.BigEndian.PutUint32(batch[lengthEnd:], crc32.ChecksumIEEE(batch[formatAt:]))
	}
	return batch
}

func encode(b kmsg.RecordBatch, records ...kmsg.Record) []byte {
	for _, r := range records {
		r.Length = int32(len(r.AppendTo(nil)) - 1)
		b.Records = r.AppendTo(b.Records)
	}
	b.Magic, b.NumRecords = currentFormat, int32(len(records))
	return seal(b.AppendTo(nil))
}

var (
	nullable = rapid.SampledFrom([][]byte{nil, {}, []byte("bytes")})
	header   = rapid.Custom(func(t *rapid.T) kmsg.Header {
		return kmsg.Header{Key: string(nullable.Draw(t, "key")), Value: nullable.Draw(t, "value")}
	})
)

// drawLog draws old messages, batches with gaps, and interleaved transactions.
func drawLog(t *rapid.T) (log kmsg.FetchResponseTopicPartition) {
	offset, open := int64(0), map[int64]int64{}
	for range rapid.IntRange(1, 20).Draw(t, "batches") {
		b := kmsg.RecordBatch{FirstOffset: offset, FirstTimestamp: 1000, MaxTimestamp: 2000, PartitionLeaderEpoch: int32(offset / 10), ProducerID: -1}
		producer := rapid.Int64Range(1, 2).Draw(t, "producer")
		first, inTransaction := open[producer]
		switch kind := rapid.SampledFrom([]string{"old", "plain", "stamped", "transactional", "commit", "abort"}).Draw(t, "kind"); {
		case kind == "old":
			old := kmsg.MessageV1{Offset: offset, Magic: 1, Timestamp: 500, Key: nullable.Draw(t, "key"), Value: nullable.Draw(t, "value")}
			log.RecordBatches = append(log.RecordBatches, seal(old.AppendTo(nil))...)
		case inTransaction && (kind == "commit" || kind == "abort"):
			marker := kmsg.Record{Key: []byte{0, 0, 0, 1}}
			if delete(open, producer); kind == "abort" {
				marker.Key[3] = 0
				log.AbortedTransactions = append(log.AbortedTransactions, kmsg.FetchResponseTopicPartitionAbortedTransaction{ProducerID: producer, FirstOffset: first})
			}
			b.ProducerID, b.Attributes = producer, transactional|control
			log.RecordBatches = append(log.RecordBatches, encode(b, marker)...)
		default:
			switch kind {
			case "stamped":
				b.Attributes = brokerTime
			case "transactional":
				if b.ProducerID, b.Attributes = producer, transactional; !inTransaction {
					open[producer] = offset
				}
			}
			var records []kmsg.Record
			for b.LastOffsetDelta = 0; b.LastOffsetDelta < 3; b.LastOffsetDelta++ {
				if rapid.Bool().Draw(t, "not compacted") {
					records = append(records, kmsg.Record{
						OffsetDelta: b.LastOffsetDelta, TimestampDelta64: rapid.Int64Range(-1000, 1<<40).Draw(t, "time"),
						Key: nullable.Draw(t, "key"), Value: nullable.Draw(t, "value"), Headers: rapid.SliceOfN(header, 0, 2).Draw(t, "headers"),
					})
				}
			}
			log.RecordBatches = append(log.RecordBatches, encode(b, records...)...)
		}
		offset += int64(b.LastOffsetDelta) + 1
	}
	return log
}

func offlineSource(t testing.TB) *Source {
	client, err := kgo.NewClient(kgo.SeedBrokers("127.0.0.1:1"))
	check.OK(t, err)
	t.Cleanup(client.Close)
	return New(client, Config{}).Topic("t")
}

func ample(t *testing.T) *allowance.Allowance {
	allowed := &allowance.Allowance{Room: &consumers.Room{}}
	check.OK(t, allowed.Reserve(t.Context(), 1<<30))
	return allowed
}

func TestDecodeAgreesWithTheClientsOwnDecoder(t *testing.T) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "500", "rapid.nofailfile": "true"} {
		check.OK(t, flag.Set(name, value))
	}
	source := offlineSource(t)
	rapid.Check(t, func(r *rapid.T) {
		log, from := drawLog(r), rapid.Int64Range(0, 2).Draw(r, "from")
		log.RecordBatches = log.RecordBatches[:len(log.RecordBatches)-rapid.IntRange(0, 30).Draw(r, "cut")]
		want, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: from, IsolationLevel: kgo.ReadCommitted()}, &log, nil, nil)
		got, err := source.decode(t.Context(), answer{FetchResponseTopicPartition: log}, from, 1<<20, ample(t))
		if err != nil || want.Err != nil || got.next != next || !slices.EqualFunc(got.records, want.Records, func(a consumer.Record, b *kgo.Record) bool {
			return a.Position == strconv.FormatInt(b.Offset, 10) && a.Key == string(b.Key) && a.NullKey == (b.Key == nil) &&
				same(a.Data, b.Value) && a.Epoch == b.LeaderEpoch && a.Time.Equal(b.Timestamp) &&
				slices.EqualFunc(a.Headers, b.Headers, func(a consumer.Header, b kgo.RecordHeader) bool { return a.Key == b.Key && same(a.Value, b.Value) })
		}) {
			r.Fatalf("got %+v and %v; want %d records, next %d and %v", got, err, len(want.Records), next, want.Err)
		}
	})
}

func same(a, b []byte) bool { return string(a) == string(b) && (a == nil) == (b == nil) }

func TestRecordThatIsCutShortIsRefused(t *testing.T) {
	source := offlineSource(t)
	record := kmsg.Record{Key: []byte("key"), Value: []byte("value"), Headers: []kmsg.Header{{Key: "h", Value: []byte("v")}}}
	whole := encode(kmsg.RecordBatch{}, record)
	for cut := 1; cut <= len(record.AppendTo(nil)); cut++ {
		batch := seal(slices.Clone(whole[:len(whole)-cut]))
		_, err := source.decode(t.Context(), answer{FetchResponseTopicPartition: kmsg.FetchResponseTopicPartition{RecordBatches: batch}}, 0, 1<<20, ample(t))
		check.Contains(t, fmt.Sprint(err), "cut short")
	}
}

func FuzzDecode(f *testing.F) {
	source := offlineSource(f)
	f.Add(encode(kmsg.RecordBatch{}, kmsg.Record{Value: []byte("v"), Headers: []kmsg.Header{{Key: "h"}}}))
	f.Fuzz(func(t *testing.T, batch []byte) {
		if len(batch) > checkedFrom {
			batch = seal(slices.Clone(batch))
		}
		got, err := source.decode(t.Context(), answer{FetchResponseTopicPartition: kmsg.FetchResponseTopicPartition{RecordBatches: batch}}, 0, 1<<20, ample(t))
		if got.next < 0 || err != nil && len(got.records)+int(got.next) > 0 {
			t.Fatalf("it moved to %d with %d records and the error %v", got.next, len(got.records), err)
		}
	})
}

func TestEveryTimestampKeepsItsValue(t *testing.T) {
	timeOf := func(batch []byte) int64 {
		log := kmsg.FetchResponseTopicPartition{RecordBatches: batch}
		got, err := offlineSource(t).decode(t.Context(), answer{FetchResponseTopicPartition: log}, 0, 1<<20, ample(t))
		check.OK(t, err)
		return got.records[0].Time.UnixMilli()
	}
	for _, millis := range []int64{math.MinInt64, -2, noTimestamp, 0, 1798859045006007, 1798859045006007008, math.MaxInt64} {
		check.Equal(t, "timestamp", timeOf(encode(kmsg.RecordBatch{FirstTimestamp: millis}, kmsg.Record{})), millis)
	}
	check.Equal(t, "in the oldest format", timeOf(seal(new(kmsg.MessageV0).AppendTo(nil))), noTimestamp)
}
