package fakekinesis

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A place is the least sequence number still to be read, and how far in time the reader has come.
type place struct {
	sequence int
	millis   int64
}

func millisOf(seconds float64) int64 { return int64(math.Round(seconds * 1000)) }

func iterator(shard string, at place) string {
	return fmt.Sprint(shard, " ", at.sequence, at.millis, time.Now().Unix())
}

func (s *Stream) seek(id, kind, sequence string, seconds float64) (place, string) {
	sh := s.find(id)
	if sh == nil {
		return place{}, "ResourceNotFoundException"
	}
	at := place{millis: sh.created.UnixMilli()}
	switch kind {
	case "LATEST":
		at = place{s.sequence + 1, time.Now().UnixMilli()}
	case "AT_TIMESTAMP":
		at = place{s.sequence + 1, max(millisOf(seconds), sh.created.UnixMilli())}
		if i := slices.IndexFunc(sh.records, func(r record) bool { return r.arrived.UnixMilli() >= at.millis }); i >= 0 {
			at.sequence = sh.records[i].sequence
		}
	case "AT_SEQUENCE_NUMBER":
		at.sequence, _ = strconv.Atoi(sequence)
		i := slices.IndexFunc(sh.records, func(r record) bool { return r.sequence == at.sequence })
		if i >= 0 {
			at.millis = sh.records[i].arrived.UnixMilli()
		} else if at.millis = time.Now().UnixMilli(); at.sequence%10 == 0 { // others are continuations
			return place{}, "InvalidArgumentException"
		}
	}
	return at, ""
}

func (s *Stream) get(r Request) (object, string) {
	var id string
	var at place
	var issued int64
	if _, err := fmt.Fscan(strings.NewReader(r.ShardIterator), &id, &at.sequence, &at.millis, &issued); err != nil {
		return nil, "InvalidArgumentException"
	}
	sh := s.find(id)
	if sh == nil {
		return nil, "ResourceNotFoundException"
	}
	sh.reads = slices.DeleteFunc(sh.reads, func(t time.Time) bool { return time.Since(t) >= time.Second })
	switch {
	case time.Since(time.Unix(issued, 0)) > 5*time.Minute:
		return nil, "ExpiredIteratorException"
	case len(sh.reads) >= 5:
		return nil, "ProvisionedThroughputExceededException"
	}
	sh.reads = append(sh.reads, time.Now())
	reply, ended := sh.read(&at, r.Limit, s.retention)
	if !ended {
		reply["NextShardIterator"] = iterator(id, at)
	}
	return reply, ""
}

// read skips trimmed records in silence, and crosses at most ten empty minutes at a time.
func (sh *shard) read(at *place, limit int, retention time.Duration) (reply object, ended bool) {
	now := time.Now().UnixMilli()
	horizon := now - retention.Milliseconds()
	at.millis = min(max(at.millis, horizon)+10*time.Minute.Milliseconds(), now)
	records, size, more := []object{}, 0, false
	for _, r := range sh.records {
		if r.sequence < at.sequence || r.arrived.UnixMilli() < horizon {
			continue
		}
		if more = r.arrived.UnixMilli() > at.millis || limit > 0 && len(records) == limit || size+len(r.data) > 10<<20; more {
			at.millis = min(at.millis, r.arrived.UnixMilli())
			break
		}
		records = append(records, object{
			"SequenceNumber": strconv.Itoa(r.sequence), "PartitionKey": r.key, "Data": r.data,
			"ApproximateArrivalTimestamp": float64(r.arrived.UnixMilli()) / 1000,
		})
		at.sequence, size = r.sequence+1, size+len(r.data)
	}
	reply = object{"Records": records, "MillisBehindLatest": now - at.millis}
	if ended = !more && !sh.closed.IsZero(); ended {
		reply["ChildShards"] = sh.describeChildren()
	}
	return reply, ended
}
