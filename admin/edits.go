package admin

import (
	"fmt"
	"slices"
	"time"

	"github.com/shardlease/shardlease/refresher"
)

const (
	// A time may be this far ahead of the store's clock, which is only estimated.
	clockSlack = time.Minute
	// Kinesis's sequence numbers are longer than this, so no two shards have one by chance. Kafka's offsets are shorter.
	longestOffset = 20
)

// A review holds a file's shards up against the group, since people edit exports by hand.
type review struct {
	stored   refresher.Listing
	now      time.Time
	starts   map[string]refresher.Checkpoint // of the file's streams, by prefix
	isParent map[string]bool
	// holders has the leases that are at each sequence number, in the file or in the table.
	holders map[string][]string
}

func newReview(d document, stored refresher.Listing, now time.Time) review {
	r := review{stored: stored, now: now, starts: map[string]refresher.Checkpoint{}, isParent: map[string]bool{}, holders: map[string][]string{}}
	for _, e := range d.Streams {
		r.starts[refresher.StreamPrefix(e.Key)] = e.checkpoint()
	}
	for _, e := range d.Leases {
		r.note(e.Key, *e.Checkpoint, e.Parents)
	}
	for _, row := range stored.Leases {
		r.note(row.Key, row.Checkpoint.Position, row.Parents)
	}
	return r
}

func (r review) note(key, position string, parents []string) {
	if len(position) > longestOffset && !slices.Contains(r.holders[position], key) {
		// Two are enough to show a clash.
		r.holders[position] = append(r.holders[position][:min(len(r.holders[position]), 1)], key)
	}
	for _, parent := range parents {
		r.isParent[parent] = true
	}
}

// check refuses a start in the future, from which the shard would seem to be empty.
func (r review) check(e *entry) error {
	if *e.Checkpoint == refresher.AtTimestamp && e.Time.After(r.now.Add(clockSlack)) {
		return fmt.Errorf("its time %s is in the future", e.Time.UTC().Format(time.RFC3339))
	}
	return nil
}

// withoutLeftovers returns a shard's entry without what may have belonged to another checkpoint.
// streamStart is where its stream begins.
//
// A reader jumps to idle_until, so a stale one would skip the very records that an edit is meant to replay.
func (r review) withoutLeftovers(e *entry, streamStart refresher.Checkpoint) *entry {
	at := e.checkpoint()
	row, stored := r.stored.Find(e.Key)
	// The row's place may itself come from an import of this file, which dropped idle_until.
	if stored && samePlace(at, row.Checkpoint) && !at.IdleUntil.After(row.Checkpoint.IdleUntil) {
		return e
	}
	// Workers store a start only as their stream has it, and with the time at which they did.
	editedStart := at.AtStart() && (at.Created.IsZero() || !samePlace(at, streamStart))
	if !stored && !editedStart {
		return e
	}
	clean := *e
	// The time is kept where it only spares a false report of lost data.
	clean.IdleUntil = time.Time{}
	if at.AtStart() {
		clean.Created, clean.SubSequence, clean.Epoch = at.Known(), 0, 0
	} else {
		clean.Time = at.Known()
	}
	samePending := e.Pending != nil && row.Pending != nil && e.Pending.Position == row.Pending.Position
	if samePending || at.AtStart() && at.Created.IsZero() {
		clean.Pending = nil
	}
	return &clean
}

func samePlace(a, b refresher.Checkpoint) bool {
	sameStart := a.Position != refresher.AtTimestamp || a.Time.Equal(b.Time)
	return a.Position == b.Position && a.SubSequence == b.SubSequence && sameStart
}

// warning says how a shard's entry may lose records, or returns "".
func (r review) warning(e *entry) string {
	at := e.checkpoint()
	row, stored := r.stored.Find(e.Key)
	holders := r.holders[at.Position]
	other := slices.IndexFunc(holders, func(key string) bool { return key != e.Key })
	switch {
	case stored && samePlace(at, row.Checkpoint):
		return ""
	case at.Position == refresher.ShardEnd && !r.isParent[e.Key]:
		return "no shard follows this one, so it may be open, and would never be read again"
	case other >= 0:
		return fmt.Sprintf("%q has this sequence number too, and it can be only one shard's", holders[other])
	case stored && !at.AtStart() && !row.Checkpoint.AtStart() && at.Compare(row.Checkpoint) > 0:
		return "this is ahead of the stored checkpoint, so the records between are skipped"
	case stored && e.Pending != nil:
		return fmt.Sprintf("the handler will be told of a pending checkpoint at %.130q", e.Pending.Position)
	}
	return ""
}
