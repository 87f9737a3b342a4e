package sim

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/anishathalye/porcupine"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/internal/testkit/fleet"
	"github.com/shardlease/shardlease/refresher"
)

// A ledger checks every write as it lands, and keeps the histories for porcupine.
type ledger struct {
	*fleet.Fleet
	clock    atomic.Int64
	releases atomic.Int64

	mu        sync.Mutex
	takes     map[string]*take // the latest of each key
	byFence   map[fenced]*take
	joins     map[string]string // the write id that created each roster key
	processes map[*fleet.Worker]string
	rows      []porcupine.Operation
	leases    []porcupine.Operation
}

type fenced struct {
	key   string
	fence int64
}

// A take is a write that gave a lease an owner, and what became of it.
type take struct {
	by     *fleet.Worker
	at     int64
	ctx    context.Context // nil until a handler has been called
	staged int
}

func newLedger(f *fleet.Fleet) *ledger {
	return &ledger{Fleet: f, takes: map[string]*take{}, byFence: map[fenced]*take{}, joins: map[string]string{}, processes: map[*fleet.Worker]string{}}
}

// served takes in a write that has landed.
func (l *ledger) served(by *fleet.Worker, c faulty.Call) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if c.Op == faulty.Swap && c.Next.Counter != c.Old.Counter+1 {
		l.T.Errorf("fenced writes: %s moves the counter of %s from %d to %d", by.Name, c.Key, c.Old.Counter, c.Next.Counter)
	}
	switch c.Space.Kind {
	case refresher.Roster:
		if c.Old.Worker != nil || c.Next.Worker != nil {
			l.rosterWrite(by, c)
		}
	case refresher.Orders:
		reached.mark("an order was written")
	case refresher.Leases:
		if by.ID == operatorID {
			l.rewound(c.Next)
		} else if c.Op == faulty.Swap {
			l.leaseWrite(by, c.Old, c.Next)
		}
	}
}

func (l *ledger) rosterWrite(by *fleet.Worker, c faulty.Call) {
	first, joined := l.joins[c.Key]
	switch {
	// The network can repeat a join. Its sender is gone by then, and the row expires unused.
	case c.Op == faulty.Create && joined && first != c.Next.WriteID, c.Op == faulty.Swap && c.Old.Owner == "" && c.Next.Owner != "":
		l.T.Errorf("ended is final: %s brings %s back to life", by.Name, c.Key)
	case c.Op == faulty.Create:
		l.joins[c.Key], l.processes[by] = c.Next.WriteID, refresher.ParseIdentity(c.Key).Process
	case c.Op == faulty.Delete:
		reached.mark("an ended worker was removed")
	case c.Next.Owner == "" && refresher.ParseIdentity(c.Key).ID != by.ID:
		reached.mark("a worker was ended by another")
	case len(c.Next.Worker.Trades) > len(c.Old.Worker.Trades):
		reached.mark("a trade was published")
	}
	if w := c.Next.Worker; w != nil && (len(w.Wants) > 64 || w.Max > 0 && w.Held > w.Max) {
		l.T.Errorf("limits: %s has %d wants, and holds %d of at most %d", by.Name, len(w.Wants), w.Held, w.Max)
	}
}

func (l *ledger) process(w *fleet.Worker) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.processes[w]
}

// rewound ends the latest take, so that any later checkpoint of its holder is a fault.
func (l *ledger) rewound(row refresher.Lease) {
	l.takes[row.Key] = &take{}
	op := leaseOp{row.Key, rewind, row.Counter, position(row.Checkpoint)}
	l.leases = append(l.leases, porcupine.Operation{Input: op, Call: l.clock.Add(1), Return: l.clock.Add(1)})
}

func (l *ledger) leaseWrite(by *fleet.Worker, old, next refresher.Lease) {
	holder := l.takes[old.Key]
	mine := holder != nil && holder.by == by && old.Owner != ""
	if next.Owner != "" && next.Owner != old.Owner {
		l.takes[old.Key] = &take{by: by, at: l.clock.Add(1)}
		l.byFence[fenced{old.Key, next.Counter}] = l.takes[old.Key]
		if old.Owner == kclID {
			reached.mark("a lease was stolen from KCL")
		}
	}
	if next.Owner == "" {
		l.releases.Add(1)
	}
	if mine && next.Owner == "" && !next.Finished() {
		l.checkHandoff(holder, old, next)
	}
	moved := !next.Checkpoint.Equal(old.Checkpoint)
	switch {
	case moved && !mine:
		l.T.Errorf("fenced writes: %s writes %s, which belongs to %q", by.Name, old.Key, old.Owner)
	case moved && (old.Finished() || !next.Finished() && position(next.Checkpoint) < position(old.Checkpoint)):
		l.T.Errorf("fenced writes: %s sets %s back from %s to %s", by.Name, old.Key, old.Checkpoint.Position, next.Checkpoint.Position)
	case moved && next.Finished():
		reached.mark("a lease finished")
	case next.Retired != old.Retired:
		reached.mark(map[bool]string{true: "a lease was retired", false: "a retired lease returned"}[next.Retired])
	}
}

func (l *ledger) checkHandoff(holder *take, old, next refresher.Lease) {
	if holder.ctx == nil || !errors.Is(context.Cause(holder.ctx), coordinator.ErrHandedOver) {
		return
	}
	reached.mark("a handoff stored its checkpoint")
	if position(next.Checkpoint) != holder.staged && l.released(old) {
		l.T.Errorf("planned moves: %s hands %s over at %s, having reached %d", holder.by.Name, old.Key, next.Checkpoint.Position, holder.staged)
	}
}

// released tells a holder's release from its later eviction of a lease that it
// failed to release before its worker lease was lost.
func (l *ledger) released(old refresher.Lease) bool {
	row, err := l.Store.Get(context.Background(), refresher.Space{Kind: refresher.Roster, Group: "default"}, old.Owner)
	return err == nil && row.Owner != ""
}

// recording returns c.Send, made to add each delivery to the history of rows.
func (l *ledger) recording(c faulty.Call) func() error {
	if c.Space.Kind != refresher.Leases || c.Op == faulty.List {
		return c.Send
	}
	return func() error {
		called := l.clock.Add(1)
		err := c.Send()
		op := rowOp{key: c.Key, op: c.Op, old: versionOf(c.Old), next: versionOf(c.Next), ok: err == nil}
		if c.Op == faulty.Get {
			op.next = versionOf(*c.Got)
		}
		l.add(&l.rows, called, op)
		return err
	}
}

func (l *ledger) add(history *[]porcupine.Operation, called int64, op keyed) {
	l.mu.Lock()
	defer l.mu.Unlock()
	*history = append(*history, porcupine.Operation{Input: op, Call: called, Return: l.clock.Add(1)})
}

func (l *ledger) takeOf(lease *coordinator.Lease, use func(*take)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if t := l.byFence[fenced{lease.Key(), lease.Fence()}]; t != nil {
		use(t)
	} else {
		l.T.Errorf("one holder: a handler has %s with fence %d, which no take gave out", lease.Key(), lease.Fence())
	}
}

func (l *ledger) acquired(ctx context.Context, lease *coordinator.Lease, record int) {
	var at int64
	l.takeOf(lease, func(t *take) {
		if t.ctx == nil { // and not restarted
			t.ctx, t.staged, at = ctx, record, t.at
		}
	})
	if at > 0 {
		l.add(&l.leases, at, leaseOp{lease.Key(), acquire, lease.Fence(), record})
	}
}

func (l *ledger) stage(lease *coordinator.Lease, record int) {
	called := l.clock.Add(1)
	if lease.Stage(func(p *coordinator.Progress) { p.Checkpoint.Position = strconv.Itoa(record) }) == nil {
		l.takeOf(lease, func(t *take) { t.staged = record })
		l.add(&l.leases, called, leaseOp{lease.Key(), stage, lease.Fence(), record})
	}
}

func (l *ledger) update(ctx context.Context, lease *coordinator.Lease, record int) {
	called := l.clock.Add(1)
	if lease.Update(ctx, nil) == nil {
		l.add(&l.leases, called, leaseOp{lease.Key(), commit, lease.Fence(), record})
	}
}
