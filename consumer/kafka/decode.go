package kafka

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/internal/allowance"
)

// decoded is what an answer held.
type decoded struct {
	records []consumer.Record
	next    int64 // the offset after the last batch
	epoch   int32 // of that batch
	// In bytes: the records in memory, the batches that they came from, and the largest of those.
	size, raw, largest int64
}

type decoder struct {
	decoded
	allowed      *allowance.Allowance
	unpacking    chan struct{}
	shared       *consumer.Buffer
	decompressor kgo.Decompressor
	aborts       aborts
	// text holds positions and keys, to spare two allocations a record.
	text strings.Builder
}

// decode goes batch by batch, and stops once the records take limit bytes, since
// compression hides how large they are. It fails only if the first batch is bad or finds no room.
func (s *Source) decode(ctx context.Context, a answer, offset, limit int64, allowed *allowance.Allowance) (decoded, error) {
	d := decoder{allowed: allowed, unpacking: s.cluster.unpacking, shared: a.shared, aborts: abortsOf(a.AbortedTransactions)}
	d.decompressor, _ = s.cluster.client.OptValue(kgo.WithDecompressor).(kgo.Decompressor)
	d.next, d.records = offset, make([]consumer.Record, 0, min(countRecords(a.RecordBatches, limit), int(allowed.Covered()/emptyRecord)))
	for batch, rest := cutBatch(a.RecordBatches); batch != nil && d.size < limit; batch, rest = cutBatch(rest) {
		before := d.decoded
		if err := d.addBatch(ctx, batch); err != nil && before.raw == 0 {
			return before, fmt.Errorf("the batch at offset %d cannot be read: %w", before.next, err)
		} else if err != nil {
			return before, nil
		}
		d.size += consumer.Page{Records: d.records[len(before.records):]}.Size()
		d.raw, d.largest = d.raw+int64(len(batch)), max(d.largest, int64(len(batch)))
	}
	return d.decoded, nil
}

var emptyRecord = consumer.Page{Records: make([]consumer.Record, 1)}.Size()

// countRecords returns about how many records decode will find.
func countRecords(raw []byte, limit int64) (count int) {
	for batch, rest := cutBatch(raw); batch != nil && limit > 0; batch, rest = cutBatch(rest) {
		var b kmsg.RecordBatch
		if batch[formatAt] == currentFormat && b.ReadFrom(batch) == nil {
			n := min(max(int(b.NumRecords), 0), len(batch))
			count, limit = count+n, limit-int64(n)*emptyRecord-int64(len(batch))
		}
	}
	return count
}

// unpack returns a batch's records in memory that the page may keep, once there is room for them.
func (d *decoder) unpack(ctx context.Context, b *kmsg.RecordBatch) (records []byte, err error) {
	records = b.Records
	codec := kgo.CompressionCodecType(b.Attributes & compression)
	if codec != kgo.CodecNone {
		d.unpacking <- struct{}{}
		defer func() { <-d.unpacking }()
		if records, err = d.decompressor.Decompress(records, codec); err != nil {
			return nil, err
		}
	}
	count := min(max(int(b.NumRecords), 0), len(records))
	if err := d.makeRoom(ctx, int64(len(records))+int64(count)*emptyRecord); err != nil {
		return nil, err
	}
	d.records = slices.Grow(d.records, count)
	if codec == kgo.CodecNone && d.shared != nil && !d.allowed.Room.Borrow(d.shared) {
		return slices.Clone(records), nil
	}
	return records, nil
}

// makeRoom lets only a page's first batch enlarge the reservation. A later one is left for the next page.
func (d *decoder) makeRoom(ctx context.Context, batch int64) error {
	if len(d.records) > 0 && d.size+batch > d.allowed.Covered() {
		return &allowance.TooLargeError{Bytes: batch}
	}
	return d.allowed.Cover(ctx, batch, roomPatience)
}

func (d *decoder) add(offset int64, key, value []byte) *consumer.Record {
	var digits [20]byte
	position := strconv.AppendInt(digits[:0], offset, 10)
	if need := len(position) + len(key); d.text.Cap()-d.text.Len() < need {
		d.text = strings.Builder{}
		d.text.Grow(max(need, min(need*(cap(d.records)-len(d.records)), 32<<10)))
	}
	at := d.text.Len()
	d.text.Write(position)
	d.text.Write(key)
	both := d.text.String()[at:]
	if len(d.records) == cap(d.records) {
		d.records = slices.Grow(d.records, 1)
	}
	d.records = d.records[:len(d.records)+1]
	r := &d.records[len(d.records)-1]
	r.Position, r.Key, r.NullKey, r.Data = both[:len(position)], both[len(position):], key == nil, value
	return r
}

// aborts has the first offsets of the aborted transactions whose end has not been read, by producer and in order.
type aborts map[int64][]int64

func abortsOf(list []kmsg.FetchResponseTopicPartitionAbortedTransaction) aborts {
	byProducer := aborts{}
	for _, a := range list {
		byProducer[a.ProducerID] = append(byProducer[a.ProducerID], a.FirstOffset)
	}
	for _, offsets := range byProducer {
		slices.Sort(offsets)
	}
	return byProducer
}

// cover reports whether the next batch belongs to an aborted transaction.
func (a aborts) cover(b *kmsg.RecordBatch) bool {
	open := a[b.ProducerID]
	if len(open) == 0 || b.Attributes&transactional == 0 || b.FirstOffset < open[0] {
		return false
	}
	if b.Attributes&control != 0 {
		a[b.ProducerID] = open[1:]
	}
	return true
}
