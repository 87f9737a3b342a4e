package coordinator

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/shardlease/shardlease/refresher"
	"github.com/shardlease/shardlease/renewer"
)

// Status is a group as stored. One reading cannot show that a worker is alive:
// a dead one looks active until another worker has ended it.
type Status struct {
	Workers []WorkerStatus `json:"workers"`
	Leases  []LeaseStatus  `json:"leases"`
}

// WorkerStatus describes a worker that has not ended, or that a lease still names.
type WorkerStatus struct {
	// ID is the worker's id as given.
	ID string `json:"id"`
	// Key tells incarnations with one id apart.
	Key string `json:"key"`
	// State is "joining", "active", "draining", "ended", "unreadable", or
	// "foreign" for an owner that is not in the roster.
	State string `json:"state"`
	// Leases counts the leases that name it.
	Leases int `json:"leases"`
}

// LeaseStatus describes a lease.
type LeaseStatus struct {
	Key string `json:"key"`
	// Owner is the worker's id, or "".
	Owner string `json:"owner"`
	// State is "held", "free", "expired", "waiting", "finished", "retired" or "unreadable".
	State      string `json:"state"`
	Checkpoint string `json:"checkpoint"`
	Counter    int64  `json:"counter"`
	// Detail names the parent of a waiting lease, or the fault of an unreadable one.
	Detail string `json:"detail,omitempty"`
}

// ReadStatus reads a group, or the default group for "". It writes no row.
func ReadStatus(ctx context.Context, store refresher.Store, group string) (Status, error) {
	// A renewer that never joins checks the names and knows where the rows are.
	r, err := renewer.New(renewer.Config{Store: store, Group: group, WorkerID: "status"})
	if err != nil {
		return Status{}, err
	}
	traits, err := store.Open(ctx, refresher.Leases)
	if err != nil {
		return Status{}, err
	}
	leases, err := r.Leases().List(ctx, refresher.Consistent)
	if err != nil {
		return Status{}, err
	}
	waiting, err := r.Leases().Waiting(ctx, leases)
	if err != nil {
		return Status{}, err
	}
	var roster refresher.Listing
	if _, err = store.Open(ctx, refresher.Roster); err == nil {
		roster, err = r.Roster().List(ctx, refresher.Consistent)
	}
	// A table that only KCL has used has no roster beside it.
	if err != nil && (!traits.KCL || !errors.Is(err, refresher.ErrTable)) {
		return Status{}, err
	}
	return Status{Workers: describeWorkers(roster, leases), Leases: describeLeases(roster, leases, waiting)}, nil
}

func describeWorkers(roster, leases refresher.Listing) []WorkerStatus {
	counts, states := map[string]int{}, map[string]string{}
	for _, lease := range leases.Leases {
		if lease.Owner != "" {
			counts[lease.Owner]++
			states[lease.Owner] = "foreign"
		}
	}
	for _, row := range roster.Leases {
		switch {
		case row.Worker == nil:
		case row.Owner != "":
			states[row.Key] = string(row.Worker.State)
		case counts[row.Key] > 0:
			states[row.Key] = "ended"
		}
	}
	for key := range roster.Unreadable {
		states[key] = "unreadable"
	}
	workers := []WorkerStatus{}
	for key, state := range states {
		workers = append(workers, WorkerStatus{ID: refresher.ParseIdentity(key).ID, Key: key, State: state, Leases: counts[key]})
	}
	slices.SortFunc(workers, func(a, b WorkerStatus) int { return cmp.Or(strings.Compare(a.ID, b.ID), strings.Compare(a.Key, b.Key)) })
	return workers
}

func describeLeases(roster, leases refresher.Listing, waiting map[string]string) []LeaseStatus {
	described := []LeaseStatus{}
	for _, lease := range leases.Leases {
		s := LeaseStatus{
			Key: lease.Key, Owner: refresher.ParseIdentity(lease.Owner).ID,
			Checkpoint: lease.Checkpoint.Position, Counter: lease.Counter,
		}
		owner, listed := roster.Find(lease.Owner)
		parent, waits := waiting[lease.Key]
		switch {
		case lease.Finished():
			s.State = "finished"
		case lease.Retired:
			s.State = "retired"
		case listed && owner.Owner == "":
			s.State = "expired"
		case lease.Owner != "":
			s.State = "held"
		case waits:
			s.State, s.Detail = "waiting", "for "+parent
		default:
			s.State = "free"
		}
		described = append(described, s)
	}
	for key, err := range leases.Unreadable {
		described = append(described, LeaseStatus{Key: key, State: "unreadable", Detail: err.Error()})
	}
	slices.SortFunc(described, func(a, b LeaseStatus) int { return strings.Compare(a.Key, b.Key) })
	return described
}
