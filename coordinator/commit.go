package coordinator

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/refresher"
)

// Commit stores a change and the handler's own writes in one transaction, which
// lands only while the lease is held. If change returns an error nothing is sent.
//
// nil means that it committed. After an error the lease is still held, unless
// that is [ErrNotHeld], and the transaction has not committed and never will.
// But if the lease or ctx ended before that could be established, it may have:
// the progress shows which, after the next Update or to the next holder.
func (l *Lease) Commit(ctx context.Context, change func(*Progress) error, tx refresher.Transaction) error {
	end, err := l.beginUpdate(ctx)
	if err != nil {
		return err
	}
	defer end()
	next := l.Progress()
	if next.Fields == nil {
		next.Fields = map[string]string{}
	}
	if err := change(&next); err != nil {
		return err
	}
	if err := l.doubt(); err != nil {
		return err
	}
	var writeID string
	err = l.renewer.Commit(ctx, l.held, next, func(ctx context.Context, space refresher.Space, old, row refresher.Lease) error {
		writeID = row.WriteID
		return tx(ctx, space, old, row)
	})
	l.transaction = writeID
	if err == nil {
		l.conclude(&next)
		return nil
	}
	committed, unsettled := l.settle(ctx)
	if committed {
		return nil
	}
	return fmt.Errorf("committing lease %q: %w", l.Key(), errors.Join(err, unsettled))
}

// doubt keeps the staged progress from being stored until the transaction's
// outcome is known: it would undo a checkpoint that had committed.
func (l *Lease) doubt() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.over {
		return ErrNotHeld
	}
	l.inDoubt = true
	return nil
}

func (l *Lease) conclude(committed *Progress) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.inDoubt = false
	if committed != nil {
		l.progress = committed.Clone()
	}
}

// settle overtakes the transaction with a plain write, or finds that it landed.
func (l *Lease) settle(ctx context.Context) (committed bool, err error) {
	const problem = "cannot tell whether a transaction committed"
	backoff := pace.Backoff{Min: 50 * time.Millisecond, Max: time.Second}
	for {
		var stored *Progress
		if stored, err = l.renewer.Settle(ctx, l.held, l.transaction); err == nil {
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
	if l.InDoubt() {
		if _, err := l.settle(ctx); err != nil {
			end()
			return nil, err
		}
	}
	return end, nil
}

// InDoubt reports whether a Commit is under way, or ended with its outcome
// unknown. An Update settles it.
func (l *Lease) InDoubt() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.inDoubt
}
