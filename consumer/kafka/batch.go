package kafka

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Every batch begins with its offset, its length, four bytes, and its format.
const (
	lengthAt, lengthEnd, formatAt, checkedFrom = 8, 12, 16, 21

	currentFormat = 2
)

// A batch's attributes.
const (
	compression   = 0b111
	brokerTime    = 0b1000
	transactional = 0b1_0000
	control       = 0b10_0000
)

// noTimestamp is what Kafka stores for a record without one.
const noTimestamp = -1

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// batchSize returns the size of the batch that raw begins with, or 0 if there is too little of it to say.
func batchSize(raw []byte) int64 {
	if len(raw) < lengthEnd {
		return 0
	}
	return max(lengthEnd+int64(binary.BigEndian.Uint32(raw[lengthAt:])), formatAt+1)
}

// batchEpoch returns the leader epoch under which a whole batch was written.
func batchEpoch(batch []byte) int32 {
	if batch[formatAt] != currentFormat {
		return noEpoch
	}
	return int32(binary.BigEndian.Uint32(batch[lengthEnd:]))
}

// cutBatch returns nil unless raw begins with a whole batch. A reply can end with part of one.
func cutBatch(raw []byte) (batch, rest []byte) {
	size := batchSize(raw)
	if size == 0 || size > int64(len(raw)) {
		return nil, nil
	}
	return raw[:size], raw[size:]
}

// addBatch unpacks a batch straight into the page, since going through the
// client's own records would write each of them twice.
func (d *decoder) addBatch(ctx context.Context, batch []byte) error {
	if batch[formatAt] != currentFormat {
		return d.addOldBatch(batch)
	}
	var b kmsg.RecordBatch
	if err := b.ReadFrom(batch); err != nil {
		return err
	}
	if int32(crc32.Checksum(batch[checkedFrom:], castagnoli)) != b.CRC {
		return errors.New("its crc is wrong")
	}
	if aborted := d.aborts.cover(&b); !aborted && b.Attributes&control == 0 {
		raw, err := d.unpack(ctx, &b)
		if err == nil {
			err = d.addRecords(&b, raw)
		}
		if err != nil {
			return err
		}
	}
	// Compaction can leave the last offset without a record.
	d.next, d.epoch = max(d.next, b.FirstOffset+int64(b.LastOffsetDelta)+1), b.PartitionLeaderEpoch
	return nil
}

func (d *decoder) addRecords(b *kmsg.RecordBatch, raw []byte) error {
	w := wire{raw: raw}
	for range b.NumRecords {
		length := w.varint()
		end := int64(w.at) + length
		w.at++ // the record's attributes, which are unused
		millis, offset := b.FirstTimestamp+w.varint(), b.FirstOffset+w.varint()
		key, value, headers := w.bytes(), w.bytes(), w.headers()
		if w.overrun() || int64(w.at) > end || end > int64(len(raw)) {
			return errors.New("a record is cut short or missing")
		}
		if w.at = int(end); offset < d.next {
			continue // a fetch begins with the whole batch that has its offset
		}
		if b.Attributes&brokerTime != 0 {
			millis = b.MaxTimestamp
		}
		record := d.add(offset, key, value)
		record.Epoch, record.Time = b.PartitionLeaderEpoch, time.UnixMilli(millis)
		if headers != nil {
			record.Headers = headers
		}
	}
	return nil
}

// addOldBatch is for what was written before Kafka 0.11, which had no headers, epochs or transactions.
func (d *decoder) addOldBatch(batch []byte) error {
	found, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: d.next},
		&kmsg.FetchResponseTopicPartition{RecordBatches: slices.Clone(batch)}, d.decompressor, nil)
	if found.Err != nil {
		return found.Err
	}
	for _, r := range found.Records {
		record := d.add(r.Offset, r.Key, r.Value)
		record.Epoch, record.Time = noEpoch, r.Timestamp
		if r.Timestamp.IsZero() { // the oldest format has none
			record.Time = time.UnixMilli(noTimestamp)
		}
	}
	d.next, d.epoch = next, noEpoch
	return nil
}
