package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/shardlease/shardlease/consumer"
	source "github.com/shardlease/shardlease/consumer/memory"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/refresher/memory"
)

// A fakePipe holds 64 KiB, as Linux's do, and works on fake time.
type fakePipe struct {
	mu      sync.Mutex
	changed *sync.Cond
	held    []byte
	ended   bool // by the writer
	closed  chan struct{}
}

func (p *fakePipe) change(do func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	do()
	p.changed.Broadcast()
}

func (p *fakePipe) Write(data []byte) (n int, err error) {
	p.change(func() {
		for n < len(data) && !pace.Closed(p.closed) {
			more := min(len(data)-n, 64<<10-len(p.held))
			p.held = append(p.held, data[n:n+more]...)
			n += more
			if p.changed.Broadcast(); n < len(data) {
				p.changed.Wait()
			}
		}
	})
	if n < len(data) {
		err = syscall.EPIPE
	}
	return n, err
}

func (p *fakePipe) Read(to []byte) (n int, err error) {
	p.change(func() {
		for len(p.held) == 0 && !p.ended {
			p.changed.Wait()
		}
		n = copy(to, p.held)
		p.held = p.held[n:]
	})
	if n == 0 {
		err = io.EOF
	}
	return n, err
}

func (p *fakePipe) unread() (n int64, _ error) {
	p.change(func() { n = int64(len(p.held)) })
	return n, nil
}

func (*fakePipe) readTime() time.Duration { return 0 }

func (p *fakePipe) awaitClosed(timeout time.Duration) bool {
	if timeout > 0 {
		pace.Until(context.Background(), p.closed, timeout)
	}
	return pace.Closed(p.closed)
}

// A pipeRig runs `consume | prog` on a stream in memory, and counts how often prog processes each line.
type pipeRig struct {
	*testing.T
	store  *memory.Store
	source *source.Source
	lines  int
	// perRead is how long prog takes after each read, whatever it got.
	perRead time.Duration

	mu        sync.Mutex
	processed map[string]int
}

type pipeline struct {
	stop, killProg func()
	wait           func() error // for consume, and then for prog
}

func withPipes(t *testing.T, shards, each int, test func(*pipeRig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &pipeRig{T: t, store: &memory.Store{}, source: source.New("s"), lines: shards * each, processed: map[string]int{}}
		for shard := range shards {
			r.source.AddShard(strconv.Itoa(shard))
			for i := range each {
				r.source.Put(strconv.Itoa(shard), "", fmt.Appendf(nil, "record %d of shard %d", i, shard))
			}
		}
		test(r)
	})
}

// start starts a pipeline whose prog reads up to 64 KiB at a time, takes so long for a line, and dies after some unless that is 0.
func (r *pipeRig) start(perLine time.Duration, diesAfter int) pipeline {
	p := &fakePipe{closed: make(chan struct{})}
	p.changed = sync.NewCond(&p.mu)
	kill := sync.OnceFunc(func() { p.change(func() { close(p.closed) }) })
	var running sync.WaitGroup
	running.Go(func() {
		for in, n := bufio.NewReaderSize(p, 64<<10), 1; ; n++ {
			reads := in.Buffered() == 0
			line, err := in.ReadString('\n')
			if reads {
				time.Sleep(r.perRead)
			}
			if err != nil || p.awaitClosed(perLine) {
				return
			}
			r.mu.Lock()
			r.processed[line]++
			r.mu.Unlock()
			if n == diesAfter {
				kill()
			}
		}
	})

	ctx, stop := context.WithCancel(context.Background())
	out := newLineWriter(p, rawLines, stop)
	cfg := consumer.Config{Store: r.store, Source: r.source, CheckpointEvery: consumer.DefaultCheckpointEvery}
	cfg.WorkerID, cfg.Logger = fmt.Sprintf("%p", p), zap.NewNop()
	stopWatching := out.usePipe(ctx, p, &cfg)
	c, err := consumer.New(cfg)
	check.OK(r, err)
	running.Go(func() {
		err = errors.Join(c.Run(ctx), out.failure())
		stopWatching()
		p.change(func() { p.ended = true })
	})
	return pipeline{stop, kill, func() error {
		running.Wait()
		return err
	}}
}

// finish lets a quick prog have the rest, checks that nothing is lost, and returns how many lines were repeated.
func (r *pipeRig) finish() (repeats int) {
	last := r.start(0, 0)
	time.Sleep(5 * time.Second)
	last.stop()
	check.OK(r, last.wait())
	check.Equal(r, "lines processed", len(r.processed), r.lines)
	for _, times := range r.processed {
		repeats += times - 1
	}
	return repeats
}

func TestProgThatDiesLosesNothingAndIsNoticedAtOnce(t *testing.T) {
	for _, perLine := range []time.Duration{0, 40 * time.Millisecond, 30 * time.Second} {
		for _, diesAfter := range []int{1, 20, 300} {
			withPipes(t, 3, 100, func(r *pipeRig) {
				began := time.Now()
				check.Is(r, r.start(perLine, diesAfter).wait(), syscall.EPIPE)
				if late := time.Since(began) - time.Duration(diesAfter)*perLine; late > time.Second {
					r.Fatalf("it stopped %v after its reader", late)
				}
				r.finish()
			})
		}
	}
}

func TestSignalToBothLosesNothing(t *testing.T) {
	for _, after := range []time.Duration{time.Second, 11900 * time.Millisecond} { // the second is among the last lines
		withPipes(t, 3, 100, func(r *pipeRig) {
			both := r.start(40*time.Millisecond, 0)
			time.Sleep(after)
			both.stop()
			time.AfterFunc(200*time.Millisecond, both.killProg)
			_ = both.wait() // it fails unless it had nothing left in the pipe
			r.finish()
		})
	}
}

func TestSlowProgKeepsItsPaceAndHandsOverPromptlyWithNoRepeat(t *testing.T) {
	for _, shards := range []int{1, 50} {
		withPipes(t, shards, 11_000/shards, func(r *pipeRig) {
			slow := r.start(40*time.Millisecond, 0)
			time.Sleep(400 * time.Second)
			stopping := time.Now()
			slow.stop()
			check.OK(r, slow.wait())
			if took := time.Since(stopping); took > 2*time.Second || len(r.processed) < 9900 {
				r.Fatalf("stopping took %v, after %d lines", took, len(r.processed))
			}
			check.Equal(r, "repeats", r.finish(), 0)
		})
	}
}

func TestLastLinesCountOnceProgHasOutlivedThem(t *testing.T) {
	for lives, repeats := range map[time.Duration]bool{9 * time.Second: true, 11 * time.Second: false} {
		withPipes(t, 1, 5, func(r *pipeRig) {
			idle := r.start(0, 0)
			time.Sleep(lives)
			idle.killProg()
			check.Is(r, idle.wait(), syscall.EPIPE)
			check.Equal(r, "there are repeats", r.finish() > 0, repeats)
		})
	}
}

func TestProgThatTakesAsLongForAnyReadGetsFullOnes(t *testing.T) {
	for _, shards := range []int{1, 20} {
		withPipes(t, shards, 20_000/shards, func(r *pipeRig) {
			r.perRead = time.Second
			bulk := r.start(0, 0)
			time.Sleep(30 * time.Second)
			bulk.stop()
			check.OK(r, bulk.wait())
			check.Equal(r, "lines processed", len(r.processed), r.lines)
		})
	}
}
