package admin

import (
	"time"

	"github.com/shardlease/shardlease/refresher"
)

const format = 1

// A document is an export, and the larger part of a stored plan.
type document struct {
	Format  int      `json:"format"`
	Streams []*entry `json:"streams"`
	Leases  []*entry `json:"leases"`
}

// An entry is what lasts of a row, whoever holds it.
type entry struct {
	Key         string            `json:"key"`
	Prefix      string            `json:"prefix,omitempty"`
	Checkpoint  *string           `json:"checkpoint"`
	SubSequence int64             `json:"sub_sequence,omitempty"`
	Epoch       int32             `json:"epoch,omitempty"`
	Time        time.Time         `json:"time,omitzero"`
	IdleUntil   time.Time         `json:"idle_until,omitzero"`
	Created     time.Time         `json:"created,omitzero"`
	Pending     *pending          `json:"pending,omitempty"`
	Fields      map[string]string `json:"fields,omitempty"`
	Parents     []string          `json:"parents,omitempty"`
	FirstHash   string            `json:"first_hash_key,omitempty"`
	LastHash    string            `json:"last_hash_key,omitempty"`
	Retired     bool              `json:"retired,omitempty"`
	// Counter keeps fencing numbers rising in another table.
	Counter int64 `json:"counter,omitempty"`
}

type pending struct {
	Position    string `json:"checkpoint"`
	SubSequence int64  `json:"sub_sequence,omitempty"`
	State       []byte `json:"state,omitempty"`
}

func entryOf(l refresher.Lease) *entry {
	c := l.Checkpoint
	return &entry{
		Key: l.Key, Prefix: l.Prefix(), Checkpoint: &c.Position, SubSequence: c.SubSequence, Epoch: c.Epoch,
		Time: c.Time.UTC(), IdleUntil: c.IdleUntil.UTC(), Created: c.Created.UTC(), Pending: (*pending)(l.Pending), Fields: l.Fields,
		Parents: l.Parents, FirstHash: l.HashRange.First, LastHash: l.HashRange.Last, Retired: l.Retired, Counter: l.Counter,
	}
}

func (e *entry) checkpoint() refresher.Checkpoint {
	return refresher.Checkpoint{
		Position: *e.Checkpoint, SubSequence: e.SubSequence, Epoch: e.Epoch, Time: e.Time, IdleUntil: e.IdleUntil, Created: e.Created,
	}
}

func (e *entry) lease() refresher.Lease {
	return refresher.Lease{
		Key: e.Key, PrefixLen: len(e.Prefix), Counter: e.Counter, Parents: e.Parents, Retired: e.Retired,
		HashRange: refresher.HashRange{First: e.FirstHash, Last: e.LastHash},
		Progress:  refresher.Progress{Checkpoint: e.checkpoint(), Pending: (*refresher.Pending)(e.Pending), Fields: e.Fields},
	}
}
