package fakekinesis

import (
	"encoding/base64"
	"fmt"
	"strconv"
)

// A page is the result of one read.
type page struct {
	runs           []run
	records, bytes int
	next           place
	lag            int64    // in milliseconds
	more           bool     // records follow it
	children       []object // only if it ends the shard
}

func (p *page) ends() bool { return p.children != nil }

// take adds the records of a run that are still to be read, and reports whether all of them fitted.
func (p *page) take(r run, maxRecords, maxBytes int) bool {
	read := max(p.next.Sequence-r.first+sequenceStep-1, 0) / sequenceStep
	unread, size := r.count-read, len(r.data)+len(r.key)
	fit := (maxBytes - p.bytes) / max(size, 1)
	if p.records == 0 {
		fit = max(fit, 1)
	}
	r.first += read * sequenceStep
	r.count = min(unread, maxRecords-p.records, fit)
	if r.count > 0 {
		p.runs = append(p.runs, r)
		p.records += r.count
		p.bytes += r.count * size
		p.next.Sequence = r.last() + 1
	}
	return r.count == unread
}

// encode returns the page as JSON. Unless it ends the shard, it has a member that says where to go on.
// The records are written by hand, because a benchmark reads many millions.
func (p *page) encode(nextMember, next string) []byte {
	members := object{"MillisBehindLatest": p.lag, nextMember: next}
	if p.ends() {
		members = object{"MillisBehindLatest": p.lag, "ChildShards": p.children}
	}
	head := marshal(members)
	text := make([]byte, 0, len(head)+p.bytes*4/3+(p.records+1)*200)
	text = append(append(text, head[:len(head)-1]...), `,"Records":[`...)
	separator := ""
	for _, r := range p.runs {
		common := r.encodeUpToSequence()
		for sequence := r.first; sequence <= r.last(); sequence += sequenceStep {
			text = append(append(text, separator...), common...)
			text = append(strconv.AppendInt(text, int64(sequenceBase+sequence), 10), `"}`...)
			separator = ","
		}
	}
	return append(text, "]}"...)
}

func (r run) encodeUpToSequence() []byte {
	text := fmt.Appendf(nil, `{"ApproximateArrivalTimestamp":%.3f,`, float64(r.arrived.UnixMilli())/1000)
	if r.key != "" {
		text = fmt.Appendf(text, `"PartitionKey":%q,`, r.key)
	}
	text = base64.StdEncoding.AppendEncode(append(text, `"Data":"`...), r.data)
	return append(text, `","SequenceNumber":"`+sequencePrefix...)
}
