package consumer

import (
	"context"
	"errors"
	"time"

	"github.com/shardlease/shardlease/internal/guard"
	"github.com/shardlease/shardlease/refresher"
)

// readState is the part of a run that follows its reader.
type readState struct {
	// stopReader makes the current reader give way to one that starts where the ledger ends.
	stopReader context.CancelFunc
	// hungry, unless nil, is to be closed when the scheduler wants a page.
	hungry chan struct{}

	latestLag   time.Duration
	nextPageDue time.Time
	// children are those that the shard's last page named.
	children []ShardInfo
}

// A fetched page holds its part of the budget until the scheduler frees that.
type fetched struct {
	Page
	claim *claim
}

// read gives the scheduler pages when it wants them, until the shard is asked for or lost.
func (r *run) read() {
	for r.wanted.Err() == nil {
		ctx, stop := context.WithCancel(r.wanted)
		r.mu.Lock()
		r.stopReader = stop
		from := r.scheduler.ledger.last
		r.mu.Unlock()

		r.readFrom(ctx, from)
		<-ctx.Done() // even after the shard's end, its last pages may be dropped
	}
}

func (r *run) readFrom(ctx context.Context, from refresher.Checkpoint) {
	reader := r.stream.source.NewReader(r.shard.ID, from)
	defer reader.Close()
	for r.awaitHunger(ctx) {
		page, ok := r.fetch(ctx, reader)
		if !ok {
			return
		}
		if page.Lost != nil {
			r.stream.dataLost(r.stream, r.shard.ID, page.Lost)
		}
		r.update(func(now time.Time) {
			if ctx.Err() != nil || r.scheduler.stopped {
				page.claim.release()
				return
			}
			r.addPage(page, now)
		})
		if page.End {
			return
		}
	}
}

// addPage needs r.mu.
func (r *run) addPage(page fetched, now time.Time) {
	r.latestLag, r.nextPageDue = page.Lag, now.Add(page.Next)
	r.children = page.Children
	page.claim.resize(r.scheduler.add(page, now))
	if page.Lost != nil {
		r.stageDone(nil) // the stored ranges must go no later than the checkpoint moves back
	}
}

// awaitHunger waits until the scheduler wants a page, and reports whether ctx is still live.
func (r *run) awaitHunger(ctx context.Context) bool {
	hungry := make(chan struct{})
	r.update(func(time.Time) { r.hungry = hungry })
	select {
	case <-hungry:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func (r *run) fetch(ctx context.Context, reader Reader) (page fetched, ok bool) {
	r.mu.Lock()
	most := r.scheduler.pageLimit()
	r.mu.Unlock()
	page.claim = &claim{budget: r.budget, most: most, waiting: func(err error) { r.lease.Report("cannot read shard yet", err) }}
	ok = r.retry(ctx, "cannot read shard", func() error {
		err := guard.Call(func() (err error) {
			page.Page, err = reader.Read(ctx, page.claim)
			return err
		})
		if err == nil {
			return nil
		}
		page.claim.release()
		if ctx.Err() == nil {
			// Perhaps the checkpoint is from another stream of this name.
			if cause := r.stream.verify(ctx, verifyAfterFailure); errors.Is(cause, ErrRecreated) {
				return cause
			}
		}
		return err
	})
	return page, ok
}
