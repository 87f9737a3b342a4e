package admin

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/shardlease/shardlease/refresher"
)

// Kafka's -1 is before its first offset.
var position = regexp.MustCompile(`^(0|-1|[1-9]\d*|TRIM_HORIZON|AT_TIMESTAMP|SHARD_END)$`)

var number = regexp.MustCompile(`^(0|[1-9]\d*)$`)

// This leaves the counter room to rise.
const maxCounter = 1 << 53

func (d document) check() error {
	if len(d.Leases) == 0 {
		return invalidFile("it has no leases")
	}
	streams, parents := map[string]bool{}, map[string][]string{}
	for _, e := range d.Streams {
		if err := e.check(true, streams[e.Key]); err != nil {
			return invalidFile("stream %.80q: %w", e.Key, err)
		}
		streams[e.Key] = true
	}
	unused, stray := maps.Clone(streams), ""
	for _, e := range d.Leases {
		_, repeated := parents[e.Key]
		stream, _ := refresher.Lease{Key: e.Key, PrefixLen: len(e.Prefix)}.Shard()
		if err := e.check(streams[stream], repeated); err != nil {
			return invalidFile("lease %.80q: %w", e.Key, err)
		}
		if name, _, _ := strings.Cut(e.Key, "/"); streams[name] && e.Prefix != name+"/" {
			return invalidFile(`lease %.80q: its "prefix" must be %q`, e.Key, name+"/")
		}
		if delete(unused, stream); !streams[stream] {
			stray = e.Key
		}
		parents[e.Key] = e.Parents
	}
	if len(unused) > 0 && stray != "" {
		return invalidFile("stream %.80q has no lease, and lease %.80q has no stream", slices.Min(slices.Collect(maps.Keys(unused))), stray)
	}
	state := map[string]visit{}
	for _, e := range d.Leases {
		if circular(e.Key, parents, state) {
			return invalidFile("lease %.80q: its parents go round in a circle, so it would never run", e.Key)
		}
	}
	return nil
}

// checkStreams refuses a lease of one of the group's streams if the file lacks that
// stream. Neither its checkpoint nor the stream's identity would have been checked.
func (d document) checkStreams(known refresher.Listing) error {
	for _, pin := range known.Leases {
		prefix := refresher.StreamPrefix(pin.Key)
		i := slices.IndexFunc(d.Leases, func(e *entry) bool { return strings.HasPrefix(e.Key, prefix) })
		if i >= 0 && !slices.ContainsFunc(d.Streams, func(e *entry) bool { return e.Key == pin.Key }) {
			return invalidFile(`lease %.80q: "streams" lacks %q; put it back as it was exported`, d.Leases[i].Key, pin.Key)
		}
	}
	return nil
}

func (e *entry) check(ofStream, repeated bool) error {
	switch {
	case repeated:
		return errors.New("it is there twice")
	case e.Checkpoint == nil:
		return errors.New(`it has no "checkpoint"`)
	case !strings.HasPrefix(e.Key, e.Prefix):
		return fmt.Errorf("its key does not begin with its prefix %.80q", e.Prefix)
	case e.Counter < 0 || e.Counter > maxCounter || e.SubSequence < 0:
		return errors.New("its counter or sub-sequence is out of range")
	case e.FirstHash+e.LastHash != "" && !hashRange(e.FirstHash, e.LastHash):
		return errors.New("its hash keys are not two whole numbers in rising order")
	case ofStream && !position.MatchString(*e.Checkpoint):
		return fmt.Errorf("its checkpoint %.80q is not a whole number, TRIM_HORIZON, AT_TIMESTAMP or SHARD_END", *e.Checkpoint)
	case ofStream && *e.Checkpoint == refresher.AtTimestamp && e.Time.IsZero():
		return errors.New(`AT_TIMESTAMP needs a "time"; KCL stores none, so add the one that its workers were configured with`)
	}
	return e.lease().Check()
}

func hashRange(first, last string) bool {
	return number.MatchString(first) && number.MatchString(last) && refresher.Checkpoint{Position: first}.Compare(refresher.Checkpoint{Position: last}) < 0
}

type visit int

const (
	entered visit = iota + 1
	cleared
)

func circular(key string, parents map[string][]string, state map[string]visit) bool {
	if state[key] != 0 {
		return state[key] == entered
	}
	state[key] = entered
	for _, parent := range parents[key] {
		if circular(parent, parents, state) {
			return true
		}
	}
	state[key] = cleared
	return false
}
