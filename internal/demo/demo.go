// Package demo runs a small fleet in memory and shows who holds what.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	source "github.com/shardlease/shardlease/consumer/memory"
	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/refresher/memory"
)

const (
	shardCount = 12
	putEvery   = 10 * time.Millisecond
	lookEvery  = 50 * time.Millisecond
	crashAt    = 8 * time.Second
	writeFor   = 19500 * time.Millisecond
	giveUpAt   = 40 * time.Second
)

type demo struct {
	out     io.Writer
	began   time.Time
	shards  []string
	store   *memory.Store
	source  *source.Source
	tally   *tally
	workers map[string]*worker
	running sync.WaitGroup
	shown   string
	err     error
}

type event struct {
	at   time.Duration
	text string
	do   func()
}

// Run plays the demonstration. It fails if a record was lost.
func Run(ctx context.Context, out io.Writer) error {
	d := &demo{out: out, began: time.Now(), store: &memory.Store{}, tally: newTally(), workers: map[string]*worker{}}
	for i := range shardCount {
		d.shards = append(d.shards, fmt.Sprintf("%02d", i))
	}
	d.source = source.New("demo", d.shards...)
	d.printf("%d shards, each given a record every %v. Leases last 10 s.\nA column is a shard, and a letter is the worker that holds it.\n\n", shardCount, putEvery)
	d.printf("%6s  %s\n", "time", strings.Join(d.shards, " "))

	d.play(ctx, []event{
		{0, "A starts", func() { d.start(ctx, "A") }},
		{time.Second, "B joins", func() { d.start(ctx, "B") }},
		{2500 * time.Millisecond, "C joins", func() { d.start(ctx, "C") }},
		{4 * time.Second, "D joins", func() { d.start(ctx, "D") }},
		{6 * time.Second, "A drains, as in a deploy", func() { d.workers["A"].drain() }},
		{crashAt, "B crashes; its leases must expire before anyone may take them", func() {
			d.tally.crashed()
			d.workers["B"].crash()
		}},
	})
	for _, w := range d.workers {
		w.drain()
	}
	d.running.Wait()
	for _, w := range d.workers {
		d.err = errors.Join(d.err, w.err)
	}
	if ctx.Err() != nil {
		d.printf("\nInterrupted.\n")
		return d.err
	}
	return d.conclude()
}

// play goes on until writing has stopped and every record has been handled.
func (d *demo) play(ctx context.Context, script []event) {
	var looked time.Time
	for d.err == nil && pace.Sleep(ctx, putEvery) {
		elapsed := time.Since(d.began)
		if len(script) > 0 && elapsed >= script[0].at {
			d.printf("%5.1fs  %s\n", elapsed.Seconds(), script[0].text)
			script[0].do()
			script = script[1:]
		}
		if elapsed < writeFor {
			for _, shard := range d.shards {
				d.source.Put(shard, "", nil)
			}
			d.tally.wrote(len(d.shards))
		} else if d.tally.result().lost() == 0 || elapsed > giveUpAt {
			d.show(ctx)
			return
		}
		if time.Since(looked) >= lookEvery {
			looked = time.Now()
			d.show(ctx)
		}
	}
}

// show prints the owners, if they have changed and no shard is between two.
func (d *demo) show(ctx context.Context) {
	status, err := coordinator.ReadStatus(context.WithoutCancel(ctx), d.store, "")
	d.err = errors.Join(d.err, err)
	var row []string
	for _, lease := range status.Leases {
		if lease.State != "held" {
			return
		}
		if d.workers[lease.Owner].dead.Load() {
			lease.Owner = "-"
		}
		row = append(row, fmt.Sprintf("%2s", lease.Owner))
	}
	if text := strings.Join(row, " "); text != d.shown {
		d.shown = text
		d.printf("%5.1fs  %s\n", time.Since(d.began).Seconds(), text)
	}
}

func (d *demo) conclude() error {
	r := d.tally.result()
	d.printf("\nrecords written   %d\nrecords handled   %d\n", r.written, r.handled)
	d.printf("records repeated  %d (%d in the joins and the drain, %d after the crash)\n", r.planned.repeated+r.crash.repeated, r.planned.repeated, r.crash.repeated)
	d.printf("records lost      %d\n", r.lost())
	d.printf("longest pause     %v (%v in the joins and the drain)\n",
		max(r.crash.pause, r.planned.pause).Round(time.Millisecond), r.planned.pause.Round(time.Millisecond))
	if r.lost() > 0 {
		return errors.Join(d.err, fmt.Errorf("%d records were never handled", r.lost()))
	}
	return d.err
}

func (d *demo) printf(format string, args ...any) {
	if _, err := fmt.Fprintf(d.out, format, args...); d.err == nil {
		d.err = err
	}
}
