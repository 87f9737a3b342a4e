package coordinator

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardlease/shardlease/refresher"
	"github.com/shardlease/shardlease/renewer"
)

// A Lease is a handler's hold on one key. It is safe for concurrent use.
type Lease struct {
	renewer *renewer.Renewer
	held    renewer.Tenure
	prefix  string

	load     loadMeter
	lag      atomic.Pointer[time.Duration]
	asked    chan struct{}
	listens  atomic.Bool   // the handler has called Asked
	updating chan struct{} // full during an Update, so that an older one cannot be written last
	yield    func(reason string)
	released chan struct{} // closed once the lease is released or lost

	mu       sync.Mutex
	progress Progress
	reason   string // why it was asked for; "" until then
	parting  refresher.Parting
	children []refresher.Lease
	over     bool
	commit   *commit

	reporting sync.Mutex
	problems  []string
	silenced  bool
}

func newLease(r *renewer.Renewer, held renewer.Held) *Lease {
	return &Lease{
		renewer: r, held: held.Tenure, prefix: held.Prefix(), progress: held.Progress,
		load:  loadMeter{since: time.Now(), average: float64(held.Load), stored: held.Load},
		asked: make(chan struct{}), updating: make(chan struct{}, 1), released: make(chan struct{}),
	}
}

// Key returns the lease's key.
func (l *Lease) Key() string { return l.held.Key() }

// Fence returns a number that is greater than that of every earlier holder.
// A system that remembers the greatest it has seen can refuse their late writes.
func (l *Lease) Fence() int64 { return l.held.Fence() }

// Asked returns a channel that is closed when the lease is to be handed over.
// The handler should then finish what it is doing and return; its context stays
// live meanwhile. A handler that has not called Asked has its context cancelled
// straight away instead.
func (l *Lease) Asked() <-chan struct{} {
	l.listens.Store(true)
	return l.asked
}

// Err returns nil while the lease is held, and then [ErrLost] or
// [ErrHandedOver]. It reads the clock, so after the process was frozen it knows
// before the context does. Call it before each step that must not be done twice.
func (l *Lease) Err() error { return l.held.Err() }

// AddLoad reports work done, in any unit that all the leases share, such as
// bytes. It matters only with [Options.BalanceByLoad].
func (l *Lease) AddLoad(amount int64) { l.load.added.Add(max(amount, 0)) }

// SetLag says how far behind the work is, for [ReadStatus] to show.
func (l *Lease) SetLag(lag time.Duration) { l.lag.Store(&lag) }

// Yield gives the lease up as if it had been asked for, so that another worker
// can take it if this handler does not return.
func (l *Lease) Yield(reason string) { l.yield(cmp.Or(reason, "yielded")) }

// SetChildren names the leases that follow this one, as Discover would. If the handler then
// returns [ErrFinished], this worker starts them without waiting for Discover or listing the leases.
// It must be all of them, each with all of its parents.
func (l *Lease) SetChildren(children ...Spec) error {
	rows := make([]refresher.Lease, len(children))
	for i, child := range children {
		if err := child.Check(l.prefix); err != nil {
			return err
		}
		if !slices.Contains(child.Parents, l.Key()) {
			return fmt.Errorf("%w child %q: lease %q is not among its parents", refresher.ErrInvalid, child.Key, l.Key())
		}
		rows[i] = child.Lease(l.prefix).Clone()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.children = rows
	return nil
}

// Progress returns a copy of the checkpoint and the application fields: as the
// previous holder left them, with this holder's changes.
func (l *Lease) Progress() Progress {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.progress.Clone()
}

// Stage changes the progress in memory. It is stored by the next Update, or
// when the lease is handed over. change must not call the Lease. If a Commit
// lands after it, it is called again on what that stored.
//
// Progress past the limits in package refresher is refused, and changes nothing.
func (l *Lease) Stage(change func(*Progress)) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.over || l.Err() != nil {
		return fmt.Errorf("updating lease %q: %w", l.Key(), ErrNotHeld)
	}
	next := editable(l.progress)
	change(&next)
	if err := next.Check(); err != nil {
		return fmt.Errorf("updating lease %q: %w", l.Key(), err)
	}
	l.progress = next.Clone()
	if l.commit != nil {
		l.commit.staged = append(l.commit.staged, change)
	}
	return nil
}

// editable returns a copy whose fields can be assigned to.
func editable(p Progress) Progress {
	if p = p.Clone(); p.Fields == nil {
		p.Fields = map[string]string{}
	}
	return p
}

// Update stages a change, which may be nil, and stores the progress. It returns
// [ErrNotHeld] if the lease is gone. After a failure of the store the lease is
// still held and the change stays staged.
func (l *Lease) Update(ctx context.Context, change func(*Progress)) error {
	if change != nil {
		if err := l.Stage(change); err != nil {
			return err
		}
	}
	end, err := l.beginUpdate(ctx)
	if err != nil {
		return err
	}
	defer end()
	return l.renewer.UpdateLease(ctx, refresher.Lease{Key: l.Key(), Progress: l.Progress()}, l.held.ConcurrencyToken(), "update")
}

func (l *Lease) ask(reason string, parting refresher.Parting) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.reason == "" {
		l.reason, l.parting = reason, parting
		close(l.asked)
	}
}

// close refuses further changes, and returns what to store on release and why.
func (l *Lease) close() (parting refresher.Parting, reason string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.over = true
	l.parting.Children = l.children
	if l.commit == nil {
		l.parting.Progress = new(l.progress.Clone())
	}
	return l.parting, l.reason
}

// Report shows in [Coordinator.Health], and logs, a problem that the handler is
// retrying by itself. what should be a few fixed words. A nil err clears it, as
// does the end of the lease.
func (l *Lease) Report(what string, err error) {
	l.reporting.Lock()
	known := slices.Contains(l.problems, what)
	if l.silenced || err == nil && !known {
		l.reporting.Unlock()
		return
	}
	if err == nil {
		l.problems = slices.DeleteFunc(l.problems, func(problem string) bool { return problem == what })
	} else if !known {
		l.problems = append(l.problems, what)
	}
	log := l.renewer.Board().Post(what, l.Key(), err)
	l.reporting.Unlock()
	log()
}

func (l *Lease) clearProblems() {
	l.reporting.Lock()
	defer l.reporting.Unlock()
	for _, what := range l.problems {
		l.renewer.Board().Report(what, l.Key(), nil)
	}
	l.silenced = true
}
