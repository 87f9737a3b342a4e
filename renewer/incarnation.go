package renewer

import (
	"context"
	"reflect"
	"time"

	"github.com/shardlease/shardlease/internal/term"
	"github.com/shardlease/shardlease/refresher"
)

// An incarnation is one stay in the roster, and everything held during it.
type incarnation struct {
	key      string
	row      *refresher.Handle
	term     *term.Term
	kcl      bool // the table is KCL's
	perLease bool

	status  refresher.Worker
	held    map[string]*holding
	pending map[string]*holding // not held, but the row may name us: being taken or released
	// shakyUntil is when the worker trusts its view again after a gap in its renewals.
	shakyUntil time.Time

	children           []refresher.Lease // of finished leases, until the taker collects them
	lastParentFinished time.Time
}

func notJoined() *incarnation {
	in := &incarnation{term: term.New(context.Background(), time.Time{}, nil)}
	in.term.End(errNotJoined)
	return in
}

func (r *Renewer) incarnation() *incarnation {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.current
}

// Key returns the roster key of the current incarnation, which is what the
// leases it holds have as their owner.
func (r *Renewer) Key() string { return r.incarnation().key }

// Context returns a context that ends with the current incarnation.
func (r *Renewer) Context() context.Context { return r.incarnation().term.Context() }

// OnKCLTable reports whether the leases are in a table that KCL's workers can share.
func (r *Renewer) OnKCLTable() bool { return r.incarnation().kcl }

// Steady reports whether this worker's own renewals have been going through on
// time. If not, the silence of others may be the same outage, and they are
// owed the time to come back from it.
func (r *Renewer) Steady() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	in := r.current
	return in.term.Err() == nil && time.Since(in.row.Sent()) <= r.cfg.LeaseDuration/2 && !time.Now().Before(in.shakyUntil)
}

// Status returns what the worker's roster row says, or is about to say.
func (r *Renewer) Status() refresher.Worker {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.current.status.Clone()
}

// Publish changes the worker's status; [Renewer.Run] writes it promptly. The
// renewer itself keeps Held and Digest. change must not call the Renewer.
func (r *Renewer) Publish(change func(*refresher.Worker)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	before := r.current.status.Clone()
	change(&r.current.status)
	if !reflect.DeepEqual(before, r.current.status) {
		r.announce()
	}
}

// Mark tells the group that the set of runnable leases may have changed.
func (r *Renewer) Mark() { r.Publish(func(w *refresher.Worker) { w.Mark++ }) }

func (r *Renewer) announce() {
	r.changed.Ring()
	r.unpublished.Ring()
}
