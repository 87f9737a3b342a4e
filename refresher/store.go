package refresher

import (
	"context"
	"time"
)

// A Store keeps leases. It must be safe for concurrent use, and must not keep
// or share the maps and slices it is given. Package storetest checks an
// implementation.
//
// A write that returns any error other than [ErrConflict] may have landed, or
// may land later. A write that is slow to answer can be made again, with the same
// arguments, while it is still under way. Every call must end with its context.
type Store interface {
	// Open checks and prepares the store for spaces of the given kinds. It comes
	// before any other call on them, and may be repeated. It alone is given no
	// deadline, and must set its own.
	Open(ctx context.Context, kinds ...Kind) (Traits, error)
	// Get returns the latest version of a row, or [ErrNotFound].
	Get(ctx context.Context, space Space, key string) (Lease, error)
	// List returns every row of a space, in any order. It need not be a snapshot.
	List(ctx context.Context, space Space, freshness Freshness) (Listing, error)
	// Create stores a row, or returns [ErrConflict] if its key exists.
	Create(ctx context.Context, space Space, lease Lease) error
	// Swap replaces old by next, or returns [ErrConflict] unless a row with
	// old's key, counter and owner is stored.
	Swap(ctx context.Context, space Space, old, next Lease) error
	// Delete removes a row, on the same condition as Swap.
	Delete(ctx context.Context, space Space, old Lease) error
}

// A Clock is a [Store] that can estimate the time on its server. The estimate is
// shown to people and used as a hint. It never decides who holds a lease.
type Clock interface {
	Now() time.Time
}

// Traits describe an opened store.
type Traits struct {
	// KCL says that the leases are in a table that Java KCL workers can share.
	// Such a table holds one group, whatever its name.
	KCL bool
	// Created is when such a table was made, if that is known.
	Created time.Time
}

// A Space is a set of rows that are listed together. Spaces never share a row.
type Space struct {
	Kind  Kind
	Group string
}

// A Kind says what the rows of a space are. It consists of lower-case letters.
type Kind string

// The kinds of space.
const (
	// Leases holds the work that a group shares.
	Leases Kind = "leases"
	// Roster holds a group's worker leases.
	Roster Kind = "roster"
	// Orders holds what the leader of a large group has planned for each worker.
	Orders Kind = "orders"
	// Streams holds the identity and the start of each stream a group consumes.
	Streams Kind = "streams"
	// Plans holds the plan of a reset until it is complete.
	Plans Kind = "plans"
	// Attributes holds, as application fields, what each worker publishes about itself.
	// Here and in Reports, a row has its worker's roster key, and counts only until that has ended.
	Attributes Kind = "attributes"
	// Reports holds each worker's problems and lags.
	Reports Kind = "reports"
	// Resources holds the timed leases of a landlord.
	Resources Kind = "resources"
	// Sightings holds when a short-lived process saw each of those as it is.
	Sightings Kind = "sightings"
	// Machines holds the machine ids of a namespace.
	Machines Kind = "machines"
)

// The fields of a row in the [Streams] space.
const (
	// FieldStreamID tells the stream from an earlier one of its name. It is "" while that is not known.
	FieldStreamID = "streamId"
	// FieldStarts has the first offset of each partition of a Kafka topic.
	FieldStarts = "starts"
)

// Freshness says how recent a listing must be.
type Freshness int

// The choices of freshness.
const (
	// Consistent includes every write that finished before the listing began.
	Consistent Freshness = iota
	// Eventual may be behind, and costs half.
	Eventual
)

// A Listing is the content of a space.
type Listing struct {
	Leases []Lease
	// Unreadable says, by key, why each row that was skipped could not be read.
	Unreadable map[string]error
	// KCLReports has, beside the leases of a KCL table, an entry for each KCL 3 worker
	// that waits to be assigned leases. Its number changes while the worker lives.
	KCLReports map[string]int64
}
