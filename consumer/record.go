package consumer

import (
	"bytes"
	"slices"
	"strings"
	"time"

	"github.com/shardlease/shardlease/refresher"
)

// A Record is one item of a stream. The records of a batch share memory, so
// copy the data of any that you keep for long.
type Record struct {
	// Position is the record's sequence number or offset.
	Position string
	// SubSequence tells apart the records of an aggregate, which share a position.
	// An aggregate that is delivered whole has that of its last record.
	SubSequence int64
	// Key is the partition key.
	Key string
	// NullKey tells a record without a key, as Kafka allows, from one with an empty key.
	NullKey bool
	// whole is set on an aggregate that is delivered whole, so covers earlier sub-sequences too.
	whole bool
	// Epoch is the leader epoch of a Kafka record, or -1 if it has none.
	Epoch int32
	// Time is when Kinesis received the record, or its Kafka timestamp.
	Time time.Time
	// Data is nil only for a null Kafka value, which is a tombstone.
	Data []byte
	// Headers are a Kafka record's, in order. A key can occur more than once.
	Headers []Header

	// These say which ledger numbered the record, in which of its readings. A pointer
	// would give the garbage collector one more to follow for every record.
	ledger, reading uint32
	ordinal         uint64
}

// A Header is a name and a value beside a record's data. The value is nil if it is null.
type Header struct {
	Key   string
	Value []byte
}

// Checkpoint returns the checkpoint that resumes after the record.
func (r Record) Checkpoint() refresher.Checkpoint {
	c := refresher.Checkpoint{Position: r.Position, SubSequence: r.SubSequence, Epoch: r.Epoch}
	// A Kafka producer can give no time, or one that cannot be stored.
	if seconds := r.Time.Unix(); seconds > 0 && seconds < year10000 {
		c.Time = r.Time
	}
	return c
}

const year10000 = 253402300800

func (r *Record) place() place { return place{r.Position, r.SubSequence} }

// start returns the first place that the record covers.
func (r *Record) start() place {
	if r.whole {
		return place{r.Position, 0}
	}
	return r.place()
}

// follows reports whether the record can be in one span with the one before it.
func (r *Record) follows(previous *Record) bool {
	return r.ordinal == previous.ordinal+1 && r.reading == previous.reading && r.Epoch == previous.Epoch
}

// cloneRecords returns copies that keep none of the originals' memory in use.
func cloneRecords(records []Record) []Record {
	records = slices.Clone(records)
	for i := range records {
		r := &records[i]
		r.Position = strings.Clone(r.Position)
		r.Key = strings.Clone(r.Key)
		r.Data = bytes.Clone(r.Data)
		r.Headers = slices.Clone(r.Headers)
		for j, header := range r.Headers {
			r.Headers[j] = Header{strings.Clone(header.Key), bytes.Clone(header.Value)}
		}
	}
	return records
}

// An amount is a number of records, and the bytes of their keys, headers and data.
type amount struct {
	records int
	bytes   int64
}

const (
	// What a Record takes in memory besides its key and data: itself, the copy that
	// the handler gets, and its position.
	recordOverhead = 288
	headerOverhead = 48
)

func (r *Record) bytes() int64 {
	size := len(r.Key) + len(r.Data)
	for _, header := range r.Headers {
		size += headerOverhead + len(header.Key) + len(header.Value)
	}
	return int64(size)
}

func amountOf(records []Record) amount {
	a := amount{records: len(records)}
	for i := range records {
		a.bytes += records[i].bytes()
	}
	return a
}

func (a amount) plus(b amount) amount  { return amount{a.records + b.records, a.bytes + b.bytes} }
func (a amount) minus(b amount) amount { return amount{a.records - b.records, a.bytes - b.bytes} }

// reaches reports whether a is at either of a limit's bounds, or past it.
func (a amount) reaches(limit amount) bool {
	return a.records >= limit.records || a.bytes >= limit.bytes
}

// memory returns about how much the records take.
func (a amount) memory() int64 { return a.bytes + recordOverhead*int64(a.records) }
