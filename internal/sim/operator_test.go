package sim

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/shardlease/shardlease/admin"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/internal/testkit/fleet"
	"github.com/shardlease/shardlease/refresher"
)

const operatorID = "operator"

// An operator resets the group and drains workers, over the faulty network.
type operator struct {
	*sim
	rewrote atomic.Bool // a lease has been written since the group was paused
	dice    *dice
	busy    atomic.Int32
	// plan is the reset being applied. Every attempt at it has the same checkpoints.
	plan atomic.Pointer[admin.Plan]
}

// repeat does something now and then, and a last time when ctx ends.
func (o *operator) repeat(ctx context.Context, action func()) {
	o.busy.Add(1)
	go func() {
		defer o.busy.Add(-1)
		for more := true; more; {
			more = pace.Sleep(ctx, o.dice.between(o.d, 12*o.d))
			action()
		}
	}()
}

func (o *operator) finish() {
	o.Await("the operator to finish", 20*o.d, func() bool { return o.busy.Load() == 0 })
}

// command returns the group as a new process sees it, and calls beforeWrite before each of its writes.
func (o *operator) command(beforeWrite func()) admin.Group {
	n := &node{Worker: &fleet.Worker{ID: operatorID, Name: operatorID}}
	wire, store, hook := &faulty.Store{Inner: o.Store}, &faulty.Store{}, o.hook(n)
	wire.Set(func(_ context.Context, c faulty.Call) error {
		time.Sleep(o.Latency())
		return o.Apply(n.Worker, c)
	})
	store.Inner = wire
	store.Set(func(ctx context.Context, c faulty.Call) error {
		if c.Writes() {
			beforeWrite()
		}
		return hook(ctx, c)
	})
	return admin.Group{Store: store, Logger: zap.NewNop()}
}

func (o *operator) direct() admin.Group { return admin.Group{Store: o.Store, Logger: zap.NewNop()} }

// reset rewinds the group to an export, and keeps at it until one attempt succeeds.
func (o *operator) reset() {
	var file bytes.Buffer
	if o.direct().Export(o.T.Context(), &file, "") != nil {
		return // there are no leases yet
	}
	time.Sleep(o.dice.between(0, 2*o.d))
	var attempts sync.WaitGroup
	defer attempts.Wait()
	for done := false; !done && o.T.Context().Err() == nil; time.Sleep(o.d / 5) {
		outcome := make(chan bool, 2)
		attempts.Go(func() { outcome <- o.attempt(file.Bytes(), func() { outcome <- false }) })
		done = <-outcome
	}
}

// attempt begins or resumes a reset. At one of its writes it may be interrupted,
// or freeze for so long that another attempt takes over.
func (o *operator) attempt(file []byte, frozen func()) (done bool) {
	ctx, interrupt := context.WithCancel(o.T.Context())
	defer interrupt()
	var writes atomic.Int32
	mishapAt, freezes := int32(1+o.dice.intN(16)), o.dice.odds(0.5)
	group := o.command(func() {
		switch {
		case writes.Add(1) != mishapAt || !o.network.faulty.Load():
		case freezes:
			frozen()
			time.Sleep(o.dice.between(0, 4*o.d))
		default:
			interrupt()
		}
	})
	plan, err := group.Unfinished(ctx)
	resumed := plan != nil
	if err == nil && !resumed {
		plan, err = group.PlanImport(ctx, bytes.NewReader(file))
	}
	if err == nil {
		o.plan.Store(plan)
		o.Note("the operator applies the %s; resumed: %v", plan.What, resumed)
		err = plan.Apply(ctx)
	}
	o.Note("the operator's reset returns %v", err)
	if err == nil && resumed {
		reached.mark("a reset was resumed")
	}
	return err == nil
}

// served checks a write that has landed against the rules of a reset.
func (o *operator) served(by *fleet.Worker, c faulty.Call) {
	switch {
	case by.ID != operatorID:
	case c.Space.Kind == refresher.Leases:
		if o.roster().Reset() == "" {
			o.T.Errorf("reset: the operator writes %s while the group is running", c.Key)
		}
		o.work.rewind(c.Next)
		o.rewrote.Store(true)
	case c.Old.Fields[refresher.FieldReset] == "" && c.Next.Fields[refresher.FieldReset] != "":
		o.rewrote.Store(false)
	case c.Key == refresher.GroupKey && !o.rewrote.Load(): // one that has written no lease may be withdrawn
	case c.Old.Fields[refresher.FieldReset] != "" && c.Next.Fields[refresher.FieldReset] == "":
		reached.mark("a reset was completed")
		for key, holder := range o.Holders() {
			o.T.Errorf("reset: it is complete while %s runs %s", holder.Name, key)
		}
		for _, change := range o.plan.Load().Changes {
			if row := o.Stored(change.Key); row.Owner != "" || !row.Checkpoint.Equal(*change.To) {
				o.T.Errorf("reset: it leaves %s with %q at %q, not free at %q", row.Key, row.Owner, row.Checkpoint.Position, change.To.Position)
			}
		}
	}
}

func (o *operator) roster() refresher.Listing {
	roster, err := o.Rows(refresher.Roster).List(context.Background(), refresher.Consistent)
	check.OK(o.T, err)
	return roster
}

func (o *operator) workers() []refresher.Lease {
	return slices.DeleteFunc(o.roster().Leases, func(row refresher.Lease) bool { return row.Worker == nil || row.Owner == "" })
}

// drain asks a worker to hold nothing, and may think better of it.
func (o *operator) drain() {
	workers := o.workers()
	if len(workers) == 0 {
		return
	}
	key, group := pick(o.dice, workers...).Key, o.command(func() {})
	ctx, cancel := context.WithTimeout(o.T.Context(), 3*o.d)
	defer cancel()
	o.Note("the operator's drain of %s returns %v", key, group.Drain(ctx, key))
	if o.dice.odds(0.3) {
		o.Note("the operator's undrain of %s returns %v", key, group.Undrain(ctx, key))
	}
}

func (o *operator) undrainAll() {
	for _, row := range o.workers() {
		check.OK(o.T, o.direct().Undrain(o.T.Context(), row.Key))
	}
}

// standingBy returns the live workers that should hold nothing: those that were
// asked to drain, if the others have room for every lease.
func (o *operator) standingBy(total int) map[*node]bool {
	drained, asked, room := o.roster().Drained(), map[*node]bool{}, 0
	for _, n := range o.live {
		process := o.ledger.process(n.Worker)
		switch {
		case drained[process]:
			asked[n] = true
		case n.Options.MaxLeases == 0:
			room += total + 1
		default:
			room += n.Options.MaxLeases
		}
	}
	if room < max(total, 1) {
		return nil
	}
	return asked
}
