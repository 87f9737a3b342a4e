package refresher

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"
)

// A Lease is one stored row.
type Lease struct {
	// Key identifies the lease within its space.
	Key string
	// PrefixLen is the length of the key prefix of the workers that the lease is for.
	PrefixLen int
	// Owner is the holder's roster key, a KCL worker's id, or "" when free.
	Owner string
	// ReleasedFor is the worker, if any, whose asking made the lease free.
	ReleasedFor string
	// HandoffFrom is the KCL 3 worker, if any, that is handing the lease to Owner.
	HandoffFrom string
	// Counter rises by one with every write.
	Counter int64
	// WriteID is random, and new with every write that shardlease makes.
	WriteID string
	// OwnerSwitches counts how often the lease was taken from another owner
	// since the checkpoint last moved.
	OwnerSwitches int64
	// Parents are the keys of the leases that must finish first, sorted.
	Parents []string
	// HashRange is stored only in a KCL table.
	HashRange HashRange
	// Retired marks a key that is no longer wanted. The row stays, so that the
	// counter keeps rising if the key returns.
	Retired bool
	// Load is the lease's recent load a second, if its holders balance by load.
	Load int64
	// CheckpointedAt is when the checkpoint's position last moved, to the second,
	// on the clock of the worker that stored it. It is for people to read.
	CheckpointedAt time.Time
	// Progress is the application's part.
	Progress
	// Worker is nil except in the roster rows of workers.
	Worker *Worker
	// Order is nil except in the Orders space, where nil is an empty order.
	Order *Order
	// Timed is nil except in the Resources and Machines spaces.
	Timed *Timed
}

// Progress is the part of a lease that its holder may change.
type Progress struct {
	Checkpoint Checkpoint
	// Pending, unless nil, is a checkpoint that was prepared and not yet committed.
	Pending *Pending
	// Done says, in text of the application's choice, what is done with beyond
	// the checkpoint. It is dropped by a reset or an import, and when KCL or a release
	// that does not know of it writes the row. So it may only spare work.
	Done string
	// Fields are the application's own. They are stored apart from everything
	// else, so any name may be used.
	Fields map[string]string
}

// A Checkpoint says how far the work has come.
type Checkpoint struct {
	// Position is a sequence number, an offset, a sentinel, or any text that
	// the application chooses.
	Position string
	// SubSequence is the index within an aggregated record.
	SubSequence int64
	// Epoch is the leader epoch of a Kafka offset, or -1 if that is not known.
	Epoch int32
	// Time is where to start when Position is AtTimestamp or Latest, and otherwise
	// the time of the record at Position, if known.
	Time time.Time
	// IdleUntil, if known, is a time before which no record follows Position.
	IdleUntil time.Time
	// Created, beside a start position, is when the lease was made, if known.
	Created time.Time
}

// Pending is the first phase of a two-phase checkpoint.
type Pending struct {
	Position    string
	SubSequence int64
	// State is the application's own.
	State []byte
}

// Sentinel positions, spelled as KCL spells them.
const (
	TrimHorizon = "TRIM_HORIZON"
	AtTimestamp = "AT_TIMESTAMP"
	ShardEnd    = "SHARD_END"
	// Latest is found only in a KCL table. Beside a time it is read as AtTimestamp.
	Latest = "LATEST"
)

// Finished reports whether the lease's work is complete.
func (p Progress) Finished() bool { return p.Checkpoint.Position == ShardEnd }

// Closed reports whether the lease is finished or retired, so is not to be run.
func (l Lease) Closed() bool { return l.Retired || l.Finished() }

// Prefix returns the key prefix of the workers that the lease is for.
func (l Lease) Prefix() string { return l.Key[:min(max(l.PrefixLen, 0), len(l.Key))] }

// SameVersion reports whether a write that expects l may replace other.
func (l Lease) SameVersion(other Lease) bool {
	return l.Counter == other.Counter && l.Owner == other.Owner
}

// Equal reports whether two checkpoints are the same.
func (c Checkpoint) Equal(other Checkpoint) bool {
	return c.Position == other.Position && c.SubSequence == other.SubSequence && c.Epoch == other.Epoch &&
		c.Time.Equal(other.Time) && c.IdleUntil.Equal(other.IdleUntil) && c.Created.Equal(other.Created)
}

// AtStart reports whether the checkpoint says where to begin, and names no record.
func (c Checkpoint) AtStart() bool {
	return c.Position == TrimHorizon || c.Position == AtTimestamp || c.Position == Latest
}

// Compare orders checkpoints whose positions are decimal numbers without leading
// zeros, or ShardEnd, which KCL can leave pending.
func (c Checkpoint) Compare(other Checkpoint) int {
	length := func(position string) int {
		if position == ShardEnd {
			return math.MaxInt
		}
		return len(position)
	}
	return cmp.Or(cmp.Compare(length(c.Position), length(other.Position)), cmp.Compare(c.Position, other.Position), cmp.Compare(c.SubSequence, other.SubSequence))
}

// Known returns the time from which unread records count as lost if they leave
// the stream: how far the shard has been read, or when its lease was made.
func (c Checkpoint) Known() time.Time {
	known := c.Time
	if c.AtStart() {
		known = c.Created
	}
	if c.IdleUntil.After(known) {
		return c.IdleUntil
	}
	return known
}

// Clone returns a deep copy.
func (p Progress) Clone() Progress {
	p.Fields = maps.Clone(p.Fields)
	if p.Pending != nil {
		p.Pending = &Pending{p.Pending.Position, p.Pending.SubSequence, slices.Clone(p.Pending.State)}
	}
	return p
}

// Clone returns a deep copy.
func (l Lease) Clone() Lease {
	l.Parents = slices.Clone(l.Parents)
	l.Progress = l.Progress.Clone()
	if l.Worker != nil {
		l.Worker = new(l.Worker.Clone())
	}
	if l.Timed != nil {
		l.Timed = new(*l.Timed)
	}
	if l.Order != nil {
		l.Order = &Order{Take: slices.Clone(l.Order.Take), Ask: slices.Clone(l.Order.Ask)}
	}
	return l
}
