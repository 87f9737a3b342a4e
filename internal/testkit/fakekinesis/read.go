package fakekinesis

import (
	"cmp"
	"encoding/json"
	"math"
	"sort"
	"strconv"
	"strings"
	"time"
)

const (
	iteratorLife = 5 * time.Minute
	// One read crosses no more of a shard's past than this.
	readSpan = 10 * time.Minute

	// Sequence numbers have 56 digits and gaps, as the service's do. All begin alike, and the rest is kept as an int.
	sequenceStep   = 10
	sequencePrefix = "49681783336268438711744657978779294390917773"
	sequenceBase   = 100_000_000_000
)

// Position returns the sequence number of a stream's nth record, counting from 1.
func Position(n int) string { return formatSequence(n * sequenceStep) }

func formatSequence(sequence int) string { return sequencePrefix + strconv.Itoa(sequenceBase+sequence) }

func parseSequence(text string) (sequence int, ok bool) {
	rest, ok := strings.CutPrefix(text, sequencePrefix)
	sequence, err := strconv.Atoi(rest)
	return sequence - sequenceBase, ok && err == nil
}

func millisOf(seconds float64) int64 { return int64(math.Round(seconds * 1000)) }

// A place is the least sequence number still to be read, and how far in time the reader has come.
type place struct {
	Sequence int
	Millis   int64
	// Stranded is set if the reader started from a trimmed record. It never gets any further.
	Stranded bool
}

type iterator struct {
	Stream, Shard string
	At            place
	Issued        time.Time
}

func (s *Stream) iteratorAt(sh *shard, at place) string {
	text, _ := json.Marshal(iterator{s.name, sh.id, at, time.Now()}) // these types always marshal
	return string(text)
}

func (s *Stream) getIterator(r Request) reply {
	sh := s.find(r.ShardID)
	if sh == nil {
		return reply{code: notFound}
	}
	if !sh.seeks.allow(5) {
		return reply{code: Throttled}
	}
	at, ok := s.seek(sh, StartingPosition{r.ShardIteratorType, r.StartingSequenceNumber, r.Timestamp})
	if !ok {
		return reply{code: invalidArgument}
	}
	return reply{body: marshal(object{"ShardIterator": s.iteratorAt(sh, at)})}
}

func (s *Stream) seek(sh *shard, start StartingPosition) (at place, ok bool) {
	now := time.Now().UnixMilli()
	switch start.Type {
	case "TRIM_HORIZON":
		return place{Millis: sh.created.UnixMilli()}, true
	case "LATEST":
		return place{Sequence: s.sequence + 1, Millis: now}, true
	case "AT_TIMESTAMP":
		at = place{Sequence: s.sequence + 1, Millis: max(millisOf(start.Timestamp), sh.created.UnixMilli())}
		if later := sh.runsFrom(func(r run) bool { return r.arrived.UnixMilli() >= at.Millis }); len(later) > 0 {
			at.Sequence = later[0].first
		}
		return at, at.Millis <= now
	case "AT_SEQUENCE_NUMBER", "AFTER_SEQUENCE_NUMBER":
		return s.seekSequence(sh, start)
	}
	return place{}, false
}

func (s *Stream) seekSequence(sh *shard, start StartingPosition) (at place, ok bool) {
	sequence, ok := parseSequence(start.SequenceNumber)
	if continuation := sequence%sequenceStep != 0; continuation || !ok {
		return place{Sequence: sequence, Millis: time.Now().UnixMilli()}, ok
	}
	later := sh.runsFrom(func(r run) bool { return r.last() >= sequence })
	if len(later) == 0 || later[0].first > sequence {
		return place{}, false // it is another shard's
	}
	arrived := later[0].arrived
	at = place{sequence, arrived.UnixMilli(), arrived.Before(s.horizon()) && !s.resumeTrimmed}
	if start.Type == "AFTER_SEQUENCE_NUMBER" && !at.Stranded {
		at.Sequence++
	}
	return at, true
}

// runsFrom returns the runs from the first that has been reached.
func (sh *shard) runsFrom(reached func(run) bool) []run {
	return sh.runs[sort.Search(len(sh.runs), func(i int) bool { return reached(sh.runs[i]) }):]
}

func (s *Stream) getRecords(r Request) reply {
	var from iterator
	if json.Unmarshal([]byte(r.ShardIterator), &from) != nil || r.Limit < 0 || r.Limit > maxReplyRecords {
		return reply{code: invalidArgument}
	}
	sh := s.find(from.Shard)
	if sh == nil {
		return reply{code: notFound}
	}
	if time.Since(from.Issued) > iteratorLife {
		return reply{code: "ExpiredIteratorException"}
	}
	allowed := sh.meter.allowance(s.model)
	if allowed == 0 || !sh.reads.allow(5) {
		sh.meter.noteRefused(s.model)
		return reply{code: Throttled}
	}
	p := s.read(sh, from.At, cmp.Or(r.Limit, maxReplyRecords), allowed)
	sh.meter.noteServed(s.model, p.bytes)
	return reply{body: p.encode("NextShardIterator", s.iteratorAt(sh, p.next))}
}

// read skips trimmed records in silence. It returns one record even if that is larger than maxBytes.
func (s *Stream) read(sh *shard, from place, maxRecords, maxBytes int) page {
	now := time.Now().UnixMilli()
	horizon := s.horizon().UnixMilli()
	if from.Stranded {
		return page{next: from, lag: now - horizon}
	}
	p := page{next: place{Sequence: from.Sequence, Millis: min(max(from.Millis, horizon)+readSpan.Milliseconds(), now)}}
	unread := func(r run) bool { return r.last() >= from.Sequence && r.arrived.UnixMilli() >= horizon }
	for _, r := range sh.runsFrom(unread) {
		arrived := r.arrived.UnixMilli()
		p.more = arrived > p.next.Millis || !p.take(r, maxRecords, maxBytes)
		if p.more {
			p.next.Millis = min(p.next.Millis, arrived)
			break
		}
	}
	p.lag = now - p.next.Millis
	if !p.more && !sh.open() {
		p.children = sh.describeChildren()
	}
	return p
}
