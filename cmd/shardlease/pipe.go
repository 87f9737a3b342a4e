package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/internal/sizer"
)

const (
	// The pipe is given about this much of the reader's work at a time. A full
	// pipe could take a slow reader minutes, which a handoff would have to wait for.
	pipeAhead = 200 * time.Millisecond
	// A reader that takes about as long however much it has read gets more, up to this.
	longestTurn = 10 * time.Second
	// At a handoff, the last lines count once the reader has outlived them by this long.
	handoffMoment = 100 * time.Millisecond
	// A reader that was signalled together with this process has this long to die of it.
	signalMoment = 500 * time.Millisecond

	watchEvery = 100 * time.Millisecond
	// Nothing tells a writer that its pipe has been read, so it has to look.
	firstLook, lookAtPipeEvery = 100 * time.Microsecond, 10 * time.Millisecond
)

var errReaderGone = fmt.Errorf("writing records: the reader has closed the output: %w", syscall.EPIPE)

// A pipeEnd is the writing end of a pipe.
type pipeEnd interface {
	// unread returns how many bytes the reader has yet to take, or more.
	unread() (int64, error)
	// readTime returns for how long one read can go on lowering that.
	readTime() time.Duration
	// awaitClosed reports whether the reader has closed its end, and waits up to a timeout for that.
	awaitClosed(timeout time.Duration) bool
}

// A pipe acknowledges records once the program that reads their lines has dealt with them.
//
// A reader takes a block of lines, works through it, and comes back for more. So lines
// are done with once it has taken later bytes. The last lines have none after them, and
// count once the reader has outlived them by long enough.
type pipe struct {
	end pipeEnd
	// outlive is how long that is, outside a handoff.
	outlive time.Duration

	mu      sync.Mutex
	written int64
	writing bool // so the pipe may have more than written says
	// The reader had taken so many bytes at the latest look.
	taken    int64
	lookedAt time.Time
	// emptySince is zero unless the reader has taken everything.
	emptySince time.Time
	pending    []chunk // in the order of their lines
	signalled  time.Time

	// sizer limits the bytes in the pipe. Its calls are the reader's turns, from one read to the next.
	sizer sizer.Sizer
	// The current turn began with so many bytes at turnBegan. That is zero if the reader may
	// since have had to wait for lines, so that the turn's length would say nothing about it.
	turnBytes int
	turnBegan time.Time
}

func newPipe(end pipeEnd, outlive time.Duration) *pipe {
	p := &pipe{end: end, outlive: outlive, sizer: sizer.Sizer{Target: pipeAhead, Ceiling: longestTurn, Least: 1, Most: flushSize}}
	p.sizer.SetLimit(1)
	return p
}

// A chunk is the records of one write.
type chunk struct {
	shard   *consumer.Shard
	records []consumer.Record
	end     int64 // of its lines, among all the bytes written
	// takenAt is the first look at which the reader had all of them, or zero.
	takenAt time.Time
}

// watch keeps the acknowledgements coming until ctx ends. It fails at once if the reader goes.
func (p *pipe) watch(ctx context.Context) error {
	for ctx.Err() == nil {
		p.end.awaitClosed(watchEvery)
		if _, err := p.look(); err != nil {
			return err
		}
		p.ackLast(nil, time.Now().Add(-p.outlive))
	}
	return nil
}

// noteSignal says that this process has just been told to stop.
func (p *pipe) noteSignal() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.signalled = time.Now()
}

// chunkSize returns how many bytes to write at a time.
func (p *pipe) chunkSize() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.sizer.Limit()
}

// awaitRoom waits until so many bytes would leave no more than a chunk unread, or the pipe is empty.
func (p *pipe) awaitRoom(ctx context.Context, size int) error {
	backoff := pace.Backoff{Min: firstLook, Max: lookAtPipeEvery}
	for !p.keepingUp() {
		unread, err := p.look()
		if err != nil || unread == 0 || unread+int64(size) <= int64(p.chunkSize()) {
			return err
		}
		if !p.keepingUp() && !backoff.Wait(ctx) {
			return context.Cause(ctx)
		}
	}
	return nil
}

// keepingUp reports whether a recent look found the reader taking whole chunks quickly. The pipe
// itself then paces the writes, and a look before each would only get in the reader's way.
func (p *pipe) keepingUp() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.sizer.Limit() == flushSize && time.Since(p.lookedAt) < lookAtPipeEvery/4
}

// send makes a write, of so many bytes, with the lines of some records. One may be under way at a time.
func (p *pipe) send(shard *consumer.Shard, records []consumer.Record, size int, write func() error) error {
	p.mu.Lock()
	if !p.emptySince.IsZero() && time.Since(p.emptySince) > lookAtPipeEvery {
		p.turnBegan = time.Time{}
	}
	p.writing, p.emptySince = true, time.Time{}
	p.sizer.Least = min(size/len(records), flushSize) // one line
	p.mu.Unlock()
	if err := write(); err != nil {
		return err // how much was written is not known, so nothing more can be concluded
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.writing = false
	p.written += int64(size)
	p.pending = append(p.pending, chunk{shard: shard, records: records, end: p.written})
	return nil
}

// look acknowledges what the reader has shown that it is done with, and returns how much it has yet to take.
func (p *pipe) look() (unread int64, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	unread, err = p.end.unread()
	// A socket that is closed discards what it held, which would pass for having read that.
	if p.end.awaitClosed(0) {
		return 0, errReaderGone
	}
	if err != nil {
		return 0, fmt.Errorf("writing records: %w", err)
	}
	if !p.writing {
		p.noteTaken(p.written - unread)
	}
	return unread, nil
}

// noteTaken needs p.mu.
func (p *pipe) noteTaken(taken int64) {
	now, lastLook := time.Now(), p.lookedAt
	p.lookedAt = now
	if taken <= p.taken {
		return
	}
	// It has come back since the last look, so it is done with the reads that were over by then.
	over := lastLook.Add(-p.end.readTime())
	p.ack(func(c chunk) bool { return !c.takenAt.IsZero() && !c.takenAt.After(over) })
	for i := range p.pending {
		if c := &p.pending[i]; c.takenAt.IsZero() && c.end <= taken {
			c.takenAt = now
		}
	}
	if !p.turnBegan.IsZero() {
		p.sizer.Succeeded(sizer.Call{Size: p.turnBytes, Took: now.Sub(p.turnBegan)})
	}
	p.turnBytes, p.turnBegan = int(taken-p.taken), now
	p.taken = taken
	if taken == p.written {
		p.emptySince = now
	}
}

// ackLast acknowledges the last lines, of one shard or with nil of all, if the reader had taken
// everything by a time and is still there. It reports whether any of those are left.
func (p *pipe) ackLast(shard *consumer.Shard, by time.Time) (left bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	chosen := func(c chunk) bool { return shard == nil || c.shard == shard }
	outlived := !p.emptySince.IsZero() && !p.emptySince.After(by) && time.Since(p.signalled) >= signalMoment
	if outlived && !p.end.awaitClosed(0) {
		p.ack(chosen)
	}
	return slices.ContainsFunc(p.pending, chosen)
}

// ack needs p.mu.
func (p *pipe) ack(done func(chunk) bool) {
	for _, c := range p.pending {
		if done(c) {
			_ = c.shard.Ack(c.records...) // fails only if the shard has been lost
		}
	}
	p.pending = slices.DeleteFunc(p.pending, done)
}

// settle waits until all of a shard's lines count. If the reader goes first, they never will.
func (p *pipe) settle(ctx context.Context, shard *consumer.Shard) error {
	var askedAt time.Time
	for {
		if _, err := p.look(); err != nil {
			return consumer.Permanent(err)
		}
		now := time.Now()
		if askedAt.IsZero() && pace.Closed(shard.Asked()) {
			askedAt = now
		}
		outlive := p.outlive
		if !askedAt.IsZero() && now.Sub(askedAt) >= handoffMoment {
			outlive = min(outlive, handoffMoment)
		}
		if !p.ackLast(shard, now.Add(-outlive)) {
			return nil
		}
		if !pace.Sleep(ctx, lookAtPipeEvery) {
			return context.Cause(ctx)
		}
	}
}
