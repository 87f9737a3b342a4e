package admin

import (
	"context"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/shardlease/shardlease/internal/batch"
	"github.com/shardlease/shardlease/internal/observe"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/refresher"
)

// Drain hands a running worker's leases to the others, and returns when it holds
// none. It refuses if they are not alive or have no room. worker is an id or a roster key.
//
// The process goes on running. It takes no lease until it is restarted or
// [Group.Undrain] is called, unless the others can no longer do the work.
func (g Group) Drain(ctx context.Context, worker string) error {
	o, err := g.operator()
	if err != nil {
		return err
	}
	row, roster, err := o.find(ctx, worker)
	if err != nil {
		return err
	}
	if err := o.awaitHeirs(ctx, row); err != nil {
		return err
	}
	if process := refresher.ParseIdentity(row.Key).Process; !roster.Drained()[process] {
		err = put(ctx, o.group.Rows(refresher.Roster), refresher.Listing{}, roster.DrainRequest(process))
	}
	if err == nil {
		err = o.awaitEmpty(ctx, row)
	}
	if err != nil {
		return fmt.Errorf("%q may go on draining, as status will show, until `shardlease drain --undo` withdraws the request: %w", worker, err)
	}
	return nil
}

// Undrain lets a worker take leases again.
func (g Group) Undrain(ctx context.Context, worker string) error {
	o, err := g.operator()
	if err != nil {
		return err
	}
	row, roster, err := o.find(ctx, worker)
	if err != nil {
		return err
	}
	rows, process := o.group.Rows(refresher.Roster), refresher.ParseIdentity(row.Key).Process
	withdrawal := refresher.Lease{Key: refresher.WithdrawalKey(process)}
	if err := put(ctx, rows, roster, withdrawal); err != nil {
		return err
	}
	return batch.Each(roster.Leases, func(request refresher.Lease) error {
		if request.Concerns() != process || request.Key == withdrawal.Key {
			return nil
		}
		return rows.Handle(request).Delete(ctx)
	})
}

func (o operator) find(ctx context.Context, worker string) (row refresher.Lease, roster refresher.Listing, err error) {
	layout, err := o.group.Open(ctx)
	if err == nil {
		roster, err = o.list(ctx, refresher.Roster)
	}
	var keys []string
	for _, candidate := range roster.Leases {
		if live(candidate) && (candidate.Key == worker || refresher.ParseIdentity(candidate.Key).ID == worker) {
			row, keys = candidate, append(keys, candidate.Key)
		}
	}
	switch {
	case err != nil:
	case !layout.HasRoster:
		err = fmt.Errorf("%w: the roster table is missing; give the workers' own, as by --roster-table. A Java worker cannot be drained", refresher.ErrTable)
	case roster.Reset() != "":
		err = errUnfinished(roster.Reset())
	case len(keys) == 0:
		err = fmt.Errorf("%w worker %q: group %q has none of that name; status lists them", refresher.ErrInvalid, worker, o.group.Name())
	case len(keys) > 1:
		err = fmt.Errorf("%w worker %q: several have that id, so name one of %q", refresher.ErrInvalid, worker, keys)
	}
	return row, roster, err
}

// awaitHeirs returns once other workers, with room for its leases, have been seen to renew.
func (o operator) awaitHeirs(ctx context.Context, leaving refresher.Lease) error {
	for watch := new(observe.Watch); ; {
		roster, err := o.poll(ctx, watch)
		if err != nil {
			return err
		}
		if row, listed := roster.Find(leaving.Key); listed {
			leaving = row
		}
		need := max(leaving.Worker.Held, 1)
		sure := roomFor(leaving, roster, func(key string) bool { return watch.Pulse(key) == observe.Alive })
		possible := roomFor(leaving, roster, func(key string) bool { return watch.Pulse(key) != observe.Dead })
		switch {
		case sure >= need:
			return nil
		case possible < need:
			return fmt.Errorf("%w: %q holds %d leases, and the other live workers of its streams can take %d; start another first",
				ErrRefused, leaving.Key, leaving.Worker.Held, possible)
		case !pace.Sleep(ctx, pollEvery):
			return ctx.Err()
		}
	}
}

// roomFor returns how many of a worker's leases the others could take, counting only those that are alive.
// Workers of other pools count if, between them, they have all of its key prefixes.
func roomFor(leaving refresher.Lease, roster refresher.Listing, alive func(key string) bool) int {
	drained := roster.Drained()
	room, prefixes := map[string]int{}, map[string][]uint32{} // by pool
	for _, row := range roster.Leases {
		if !live(row) {
			continue
		}
		w := row.Worker
		if len(w.Prefixes) > 0 {
			prefixes[w.Pool] = w.Prefixes
		}
		unwilling := w.State == refresher.Draining || w.Full || drained[refresher.ParseIdentity(row.Key).Process]
		switch {
		case row.Key == leaving.Key || unwilling || !alive(row.Key):
		case w.Max > 0:
			room[w.Pool] += max(w.Max-w.Held, 0)
		default:
			room[w.Pool] += max(leaving.Worker.Held, 1)
		}
	}

	own := leaving.Worker.Pool
	total, covered := room[own], map[uint32]bool{}
	for pool, spare := range room {
		shared := slices.DeleteFunc(slices.Clone(prefixes[pool]), func(prefix uint32) bool { return !slices.Contains(prefixes[own], prefix) })
		if pool == own || spare == 0 || len(shared) == 0 {
			continue
		}
		total += spare
		for _, prefix := range shared {
			covered[prefix] = true
		}
	}
	if len(covered) < len(prefixes[own]) {
		return room[own]
	}
	return total
}

func (o operator) awaitEmpty(ctx context.Context, worker refresher.Lease) error {
	o.log.Info("draining", zap.String("worker", worker.Key), zap.Int("leases", worker.Worker.Held))
	process := refresher.ParseIdentity(worker.Key).Process
	for fewest, since := worker.Worker.Held, time.Now(); pace.Sleep(ctx, pollEvery); {
		roster, err := o.list(ctx, refresher.Roster)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(roster.Leases, func(row refresher.Lease) bool {
			return live(row) && refresher.ParseIdentity(row.Key).Process == process
		})
		if i < 0 {
			o.log.Warn("the worker has ended, so its leases are free for the others", zap.String("worker", worker.Key))
			return nil
		}
		switch w := roster.Leases[i].Worker; {
		case w.Held == 0 && w.State == refresher.Draining:
			return nil
		case w.Held < fewest:
			fewest, since = w.Held, time.Now()
		case time.Since(since) > pausePatience:
			return fmt.Errorf("it still holds %d leases, and has given none away for %v", w.Held, pausePatience)
		}
	}
	return ctx.Err()
}
