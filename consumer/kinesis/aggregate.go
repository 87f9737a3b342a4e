package kinesis

import (
	"bytes"
	"crypto/md5"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/shardlease/shardlease/consumer"
)

// A KPL aggregate is this magic, a protobuf message, and the message's MD5.
var magic = []byte{0xF3, 0x89, 0x9A, 0xC2}

// Field numbers in the message, and in each of its records.
const (
	fieldKeys    = 1
	fieldRecords = 3

	fieldKeyIndex = 1
	fieldData     = 3
)

func hasMagic(r consumer.Record) bool { return bytes.HasPrefix(r.Data, magic) }

// unpackAll replaces each aggregate by its records, which makes about count. Anything that only looks
// like one passes through whole, and no record is dropped for its hash key.
func unpackAll(records []consumer.Record, count int) []consumer.Record {
	if !slices.ContainsFunc(records, hasMagic) {
		return records
	}
	unpacked := make([]consumer.Record, 0, count)
	for _, record := range records {
		if more, ok := unpack(unpacked, record); ok {
			unpacked = more
		} else {
			unpacked = append(unpacked, record)
		}
	}
	return unpacked
}

// numberWhole gives each aggregate the sub-sequence of its last record. A checkpoint
// then means the same to those who unpack and to those who do not, and an
// aggregate that was read in part is delivered again.
func numberWhole(records []consumer.Record) {
	for i, record := range records {
		// At worst a record that is no aggregate is repeated.
		records[i].SubSequence = int64(max(recordsIn(record.Data)-1, 0))
	}
}

// recordsIn returns how many records are in data that looks like an aggregate. It does not check the digest.
func recordsIn(data []byte) (count int) {
	end := len(data) - md5.Size
	if end <= len(magic) || !bytes.HasPrefix(data, magic) {
		return 0
	}
	eachField(data[len(magic):end], func(number protowire.Number, _ []byte, _ uint64) bool {
		if number == fieldRecords {
			count++
		}
		return true
	})
	return count
}

func unpack(to []consumer.Record, outer consumer.Record) ([]consumer.Record, bool) {
	end := len(outer.Data) - md5.Size
	if end <= len(magic) || !hasMagic(outer) || md5.Sum(outer.Data[len(magic):end]) != [md5.Size]byte(outer.Data[end:]) {
		return nil, false
	}
	message := outer.Data[len(magic):end]
	var keys []string
	ok := eachField(message, func(number protowire.Number, value []byte, _ uint64) bool {
		if number == fieldKeys {
			keys = append(keys, string(value))
		}
		return true
	})
	first := len(to)
	ok = ok && eachField(message, func(number protowire.Number, value []byte, _ uint64) bool {
		if number != fieldRecords {
			return true
		}
		index, data := uint64(len(keys)), []byte(nil) // both are required
		valid := eachField(value, func(number protowire.Number, value []byte, varint uint64) bool {
			if number == fieldKeyIndex && value == nil {
				index = varint
			} else if number == fieldData {
				data = slices.Clip(value)
			}
			return true
		})
		if !valid || index >= uint64(len(keys)) || data == nil {
			return false
		}
		to = append(to, consumer.Record{Position: outer.Position, SubSequence: int64(len(to) - first), Key: keys[index], Time: outer.Time, Data: data})
		return true
	})
	return to, ok && len(to) > first
}

// eachField visits a message's fields, each as bytes or as a varint, and reports whether all were good.
func eachField(message []byte, visit func(number protowire.Number, value []byte, varint uint64) bool) bool {
	for len(message) > 0 {
		number, kind, n := protowire.ConsumeTag(message)
		if n < 0 {
			return false
		}
		var value []byte
		var varint uint64
		switch message = message[n:]; kind {
		case protowire.BytesType:
			value, n = protowire.ConsumeBytes(message)
		case protowire.VarintType:
			varint, n = protowire.ConsumeVarint(message)
		default:
			n = protowire.ConsumeFieldValue(number, kind, message)
		}
		if n < 0 || !visit(number, value, varint) {
			return false
		}
		message = message[n:]
	}
	return true
}
