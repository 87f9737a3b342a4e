package admin

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"go.uber.org/zap"

	"github.com/shardlease/shardlease/internal/batch"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/refresher"
)

// After this many rounds of failed writes, a reset stops and can be resumed.
const maxRounds = 8

// Apply stores the plan in the table, waits for the workers to release their
// leases, fences those that do not, writes the leases and lets the workers go on.
// It refuses while Java KCL workers hold leases.
//
// If it fails once the plan is stored, the group stays paused until the plan from
// [Group.Unfinished] is applied. Of two that apply one plan, the later takes over.
func (p *Plan) Apply(ctx context.Context) error {
	s, err := p.operator.read(ctx)
	if err != nil {
		return err
	}
	if err := p.operator.refuseKCL(ctx, s); err != nil {
		return err
	}
	if err := p.refuseNamesakes(ctx); err != nil {
		return err
	}
	row, err := p.claim(ctx)
	if err != nil {
		return err
	}
	resumed := p.resumed
	err = p.begin(ctx, row)
	if err == nil {
		err = p.operator.awaitPause(ctx, row.Lease().Owner, resumed)
	}
	if err == nil {
		err = p.rewrite(ctx, row, s.Leases)
	}
	if err == nil {
		err = p.finish(ctx, row)
	}
	if errors.Is(err, errTakenOver) || err == nil || !p.resumed {
		return err
	}
	return fmt.Errorf("the %s is not complete, and the group stays paused until `shardlease reset --resume --yes` finishes it: %w", p.What, err)
}

var errTakenOver = fmt.Errorf("%w: another reset or import has taken over; see status", ErrRefused)

// amend writes to the group's row, which shows that nobody has claimed it since.
func amend(ctx context.Context, row *refresher.Handle, change func(*refresher.Lease)) error {
	err := row.Amend(ctx, callTimeout, func(l *refresher.Lease) bool {
		change(l)
		return true
	})
	if refresher.Moved(err) {
		return errTakenOver
	}
	return err
}

func (p *Plan) claim(ctx context.Context) (*refresher.Handle, error) {
	roster := p.operator.group.Rows(refresher.Roster)
	stored, err := roster.Get(ctx, refresher.GroupKey)
	if errors.Is(err, refresher.ErrNotFound) {
		stored, err = refresher.Unwritten(refresher.GroupKey), nil
	}
	switch reset := stored.Fields[refresher.FieldReset]; {
	case err != nil:
		return nil, err
	case reset != "" && stored.Fields[fieldPlan] != p.id:
		return nil, errUnfinished(reset)
	case reset == "" && p.resumed:
		return nil, fmt.Errorf("%w: the %s is no longer under way; to do it again, make a new plan", ErrRefused, p.What)
	}
	row, token := roster.Handle(stored), rand.Text()[:10]
	return row, amend(ctx, row, func(l *refresher.Lease) { l.Owner = token })
}

// begin pauses the group, once the whole plan is there for whoever may have to finish it.
func (p *Plan) begin(ctx context.Context, row *refresher.Handle) error {
	if row.Lease().Fields[refresher.FieldReset] != "" {
		return nil
	}
	parts, err := p.store(ctx)
	if err != nil {
		return err
	}
	err = amend(ctx, row, func(l *refresher.Lease) {
		l.Fields = map[string]string{refresher.FieldReset: p.What, fieldPlan: p.id, fieldParts: strconv.Itoa(parts)}
	})
	if err != nil && !errors.Is(err, errTakenOver) {
		// That write may land yet, and pause the group after the operator has gone. A further one overtakes or undoes it.
		if amend(context.WithoutCancel(ctx), row, unclaim) == nil {
			return fmt.Errorf("the %s was withdrawn, and nothing has changed: %w", p.What, err)
		}
	}
	p.resumed = true
	return err
}

// Withdraw makes sure that a reset or an import that failed before it had paused the group never
// does, as it could by a write that is still on its way. It refuses if [Group.Unfinished] has a plan.
func (g Group) Withdraw(ctx context.Context) error {
	o, s, err := g.readSettled(ctx)
	row, _ := s.Roster.Find(refresher.GroupKey)
	if err != nil || row.Owner == "" {
		return err
	}
	return amend(ctx, o.group.Rows(refresher.Roster).Handle(row), unclaim)
}

func unclaim(row *refresher.Lease) { row.Owner, row.Fields = "", nil }

func (p *Plan) rewrite(ctx context.Context, row *refresher.Handle, before refresher.Listing) (err error) {
	backoff := pace.Backoff{Min: pollEvery, Max: 5 * time.Second}
	for round := 1; ; round++ {
		err = p.writeAll(ctx, row, before)
		if err == nil || errors.Is(err, ErrRefused) || refresher.Permanent(err) || round == maxRounds || !backoff.Wait(ctx) {
			return err
		}
		p.operator.log.Warn("not every lease was written; trying again", zap.Error(err))
	}
}

// writeAll lists, then checks its claim, and then writes on condition of that
// listing. Whoever claims the row later writes every lease again, so no write of
// this one can land after the group has been let go.
func (p *Plan) writeAll(ctx context.Context, row *refresher.Handle, before refresher.Listing) error {
	s, err := p.operator.read(ctx)
	if err == nil && s.KCL {
		err = javaMoved(before, s.Leases)
	}
	if err == nil {
		err = amend(ctx, row, func(*refresher.Lease) {})
	}
	if err != nil {
		return err
	}
	leases, streams := p.operator.group.Rows(refresher.Leases), p.operator.group.Rows(refresher.Streams)
	return errors.Join(
		batch.Each(p.script.entries(s.Leases), func(e *entry) error { return put(ctx, leases, s.Leases, e.lease()) }),
		batch.Each(p.script.Streams, func(e *entry) error { return put(ctx, streams, s.streams, e.lease()) }),
		batch.Each(p.script.Delete, func(key string) error {
			if stored, exists := s.Leases.Find(key); exists {
				return leases.Handle(stored).Delete(ctx)
			}
			return nil
		}),
	)
}

// put makes a row free and as given, if it is still as listed. That fences its holder.
func put(ctx context.Context, rows *refresher.Refresher, listed refresher.Listing, to refresher.Lease) error {
	stored, exists := listed.Find(to.Key)
	if !exists {
		stored = refresher.Unwritten(to.Key)
	}
	return rows.Handle(stored).Amend(ctx, callTimeout, func(l *refresher.Lease) bool {
		*l = refresher.Lease{
			Key: to.Key, PrefixLen: to.PrefixLen, Counter: max(l.Counter, to.Counter-1), Parents: slices.Compact(slices.Sorted(slices.Values(to.Parents))),
			HashRange: cmp.Or(to.HashRange, l.HashRange), Retired: to.Retired, Progress: to.Progress.Clone(),
		}
		return true
	})
}

// finish deletes only the plans that were there while it held the claim.
func (p *Plan) finish(ctx context.Context, row *refresher.Handle) error {
	parts, err := p.operator.list(ctx, refresher.Plans)
	if err != nil {
		return err
	}
	if err := amend(ctx, row, unclaim); err != nil {
		return err
	}
	plans := p.operator.group.Rows(refresher.Plans)
	if err := batch.Each(parts.Leases, func(part refresher.Lease) error { return plans.Handle(part).Delete(ctx) }); err != nil {
		p.operator.log.Warn("the finished plan stays in the table until the next reset", zap.Error(err))
	}
	return nil
}
