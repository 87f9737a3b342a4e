package taker

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/shardlease/shardlease/internal/batch"
	"github.com/shardlease/shardlease/refresher"
)

var (
	errParentUnknown = errors.New("a parent has no row, and only a listing can tell whether it is yet to come")
	errRetired       = errors.New("it is retired")
	errStandingAside = errors.New("the worker is standing aside")
)

// startChildren takes the children of the leases that this worker finishes. It reads and
// writes only their rows, so the end of a shard costs the same however many came before it.
func (t *Taker) startChildren(ctx context.Context) {
	for t.renewer.ChildrenReady().Wait(ctx, t.cfg.LeaseDuration) {
		children := t.renewer.CollectChildren()
		// Both parents of a merge name its child.
		slices.SortFunc(children, func(a, b refresher.Lease) int { return strings.Compare(a.Key, b.Key) })
		children = slices.CompactFunc(children, func(a, b refresher.Lease) bool { return a.Key == b.Key })

		err := batch.Each(children, func(child refresher.Lease) error { return t.startChild(ctx, child) })
		if err != nil {
			// The leader then lists the keys and the leases, and reports what is wrong if that lasts.
			t.renewer.Mark()
		}
	}
}

// startChild is given the row to create if there is none. It returns an error if
// the child may be left runnable with nobody about to take it.
func (t *Taker) startChild(ctx context.Context, child refresher.Lease) error {
	leases := t.renewer.Leases()
	stored, err := leases.Get(ctx, child.Key)
	exists := err == nil
	if exists {
		child = stored
	} else if !errors.Is(err, refresher.ErrNotFound) {
		return err
	}

	// Each holder reads the other parents after it has stored its own as finished.
	// So of two that finish together, at least one finds that both have.
	ready, err := t.parentsFinished(ctx, child, exists)
	if err != nil || !ready {
		return err
	}
	if !exists {
		if child, err = t.createChild(ctx, child); err != nil {
			return err
		}
	}

	switch {
	case child.Retired:
		return errRetired
	case child.Finished() || child.Owner != "" && !t.view().vacant(child):
		return nil
	case t.trouble.resting():
		return errStandingAside
	}
	err = t.take(ctx, child, "its parents have finished")
	if conflict, ok := errors.AsType[*refresher.ConflictError](err); ok && conflict.Stored.Owner != "" {
		return nil // another worker was first
	}
	return err
}

// parentsFinished takes a parent with no row to be finished only if the child has a row,
// because rows are created parents first.
func (t *Taker) parentsFinished(ctx context.Context, child refresher.Lease, childExists bool) (bool, error) {
	for _, key := range child.Parents {
		parent, err := t.renewer.Leases().Get(ctx, key)
		missing := errors.Is(err, refresher.ErrNotFound)
		switch {
		case missing && childExists:
		case missing:
			return false, errParentUnknown
		case err != nil || !parent.Finished():
			return false, err
		}
	}
	return true, nil
}

// createChild returns the row that is stored, which may be another worker's.
func (t *Taker) createChild(ctx context.Context, child refresher.Lease) (refresher.Lease, error) {
	created, err := t.renewer.Leases().Create(ctx, child)
	if errors.Is(err, refresher.ErrConflict) {
		return t.renewer.Leases().Get(ctx, child.Key)
	}
	if err != nil {
		return child, err
	}
	return created.Lease(), nil
}
