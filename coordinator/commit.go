package coordinator

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/refresher"
)

// A commit is a transaction whose outcome is not known yet.
type commit struct {
	writeID string
	landed  func()
	// staged are the changes made since it was prepared, to be made again on top of it.
	staged []func(*Progress)
}

// Commit stores a change and the handler's own writes in one transaction, which
// lands only while the lease is held. If change returns an error nothing is sent.
//
// nil means that it committed. After an error the lease is still held, unless
// that is [ErrNotHeld], and the transaction has not committed and never will.
// But if the lease or ctx ended before that could be established, it may have:
// the next Update or Commit finds out, or the next holder sees it. landed,
// unless nil, is called once it is known to have, before anything else is stored.
func (l *Lease) Commit(ctx context.Context, change func(*Progress) error, tx refresher.Transaction, landed func()) error {
	end, err := l.beginUpdate(ctx)
	if err != nil {
		return err
	}
	defer end()
	c := &commit{landed: landed}
	next, err := l.doubt(c)
	if err == nil {
		err = change(&next)
	}
	if err != nil {
		l.conclude(nil)
		return err
	}
	err = l.renewer.Commit(ctx, l.held, next, func(ctx context.Context, space refresher.Space, old, row refresher.Lease) error {
		c.writeID = row.WriteID
		return tx(ctx, space, old, row)
	})
	if err == nil {
		l.conclude(&next)
		return nil
	}
	committed, unsettled := l.settle(ctx, c)
	if committed {
		return nil
	}
	return fmt.Errorf("committing lease %q: %w", l.Key(), errors.Join(err, unsettled))
}

// doubt returns the progress, and keeps it from being stored until the
// transaction's outcome is known: it would undo a checkpoint that had committed.
func (l *Lease) doubt(c *commit) (Progress, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.over {
		return Progress{}, ErrNotHeld
	}
	l.commit = c
	return editable(l.progress), nil
}

// conclude ends the doubt, but only once the handler has been told of a commit
// that landed. Whoever sees that nothing is in doubt can rely on that.
func (l *Lease) conclude(committed *Progress) {
	if committed != nil {
		if landed := l.rebase(*committed).landed; landed != nil {
			landed()
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.commit = nil
}

// rebase makes the changes that were staged during the commit again, on top of what it stored.
func (l *Lease) rebase(committed Progress) *commit {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.progress = editable(committed)
	for _, change := range l.commit.staged {
		change(&l.progress)
	}
	return l.commit
}

// settle overtakes the transaction with a plain write, or finds that it landed.
func (l *Lease) settle(ctx context.Context, c *commit) (committed bool, err error) {
	const problem = "cannot tell whether a transaction committed"
	backoff := pace.Backoff{Min: 50 * time.Millisecond, Max: time.Second}
	for {
		var stored *Progress
		if stored, err = l.renewer.Settle(ctx, l.held, c.writeID); err == nil {
			l.Report(problem, nil)
			l.conclude(stored)
			return stored != nil, nil
		}
		if errors.Is(err, ErrNotHeld) || !backoff.Wait(ctx) {
			return false, err
		}
		l.Report(problem, err)
	}
}

// beginUpdate waits for its turn to write, and settles any transaction that was left in doubt.
func (l *Lease) beginUpdate(ctx context.Context) (end func(), err error) {
	select {
	case l.updating <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	end = func() { <-l.updating }
	if c := l.unsettled(); c != nil {
		if _, err := l.settle(ctx, c); err != nil {
			end()
			return nil, err
		}
	}
	return end, nil
}

func (l *Lease) unsettled() *commit {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.commit
}

// InDoubt reports whether a Commit is under way, or ended with its outcome
// unknown. An Update settles it.
func (l *Lease) InDoubt() bool { return l.unsettled() != nil }
