package main

import (
	"encoding/base64"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/internal/escape"
)

// A format returns a function that appends the line of one of a shard's records.
type format func(*consumer.Shard) appendLine

type appendLine func(to []byte, record *consumer.Record) []byte

func jsonLines(shard *consumer.Shard) appendLine {
	head := escape.AppendJSON([]byte(`{"stream":`), shard.Stream)
	head = escape.AppendJSON(append(head, `,"shard":`...), shard.ID)
	head = append(head, `,"position":`...)
	var at time.Time
	var stamp []byte
	return func(to []byte, record *consumer.Record) []byte {
		to = escape.AppendJSON(append(to, head...), record.Position)
		if record.SubSequence > 0 {
			to = strconv.AppendInt(append(to, `,"sub_sequence":`...), record.SubSequence, 10)
		}
		switch {
		case record.NullKey:
			to = append(to, `,"key":null`...)
		case utf8.ValidString(record.Key):
			to = escape.AppendJSON(append(to, `,"key":`...), record.Key)
		default:
			to = bytesField(to, `,"key`, []byte(record.Key))
		}
		if len(record.Headers) > 0 {
			to = headersField(to, record.Headers)
		}
		if stamp == nil || !record.Time.Equal(at) {
			at, stamp = record.Time, timeField(stamp[:0], record.Time)
		}
		to = append(to, stamp...)
		return append(bytesField(to, `,"data`, record.Data), "}\n"...)
	}
}

// timeField gives the number itself for a Kafka timestamp that is no date: -1, which stands for none,
// or one whose year RFC 3339 cannot write, as when the producer did not count in milliseconds.
func timeField(to []byte, at time.Time) []byte {
	at = at.UTC()
	if millis := at.UnixMilli(); millis == -1 || at.Year() < 1 || at.Year() > 9999 {
		return strconv.AppendInt(append(to, `,"time":null,"timestamp":`...), millis, 10)
	}
	to = append(to, `,"time":"`...)
	return append(at.AppendFormat(to, time.RFC3339Nano), '"')
}

// bytesField ends the field's name, which depends on the value, and appends that.
func bytesField(to []byte, name string, value []byte) []byte {
	switch to = append(to, name...); {
	case value == nil:
		return append(to, `":null`...)
	case utf8.Valid(value):
		return escape.AppendJSON(append(to, `":`...), value)
	}
	return append(base64.StdEncoding.AppendEncode(append(to, `_base64":"`...), value), '"')
}

func headersField(to []byte, headers []consumer.Header) []byte {
	before := `,"headers":[{"key`
	for _, header := range headers {
		to = bytesField(to, before, append([]byte{}, header.Key...))
		to = bytesField(to, `,"value`, header.Value)
		before = `},{"key`
	}
	return append(to, `}]`...)
}

func rawLines(*consumer.Shard) appendLine {
	return func(to []byte, record *consumer.Record) []byte { return append(append(to, record.Data...), '\n') }
}

// terminalLines is rawLines for a terminal, which would obey control characters.
func terminalLines(*consumer.Shard) appendLine {
	return func(to []byte, record *consumer.Record) []byte {
		return append(append(to, printable(string(record.Data))...), '\n')
	}
}
