package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync/atomic"

	"github.com/shardlease/shardlease/consumer"
)

const (
	// Lines are written a few at a time, which keeps a buffer in the processor's cache.
	flushSize = 64 << 10
	// A buffer that one large record has grown past this is not kept.
	maxBuffer = 4 << 20
)

// A lineWriter prints batches. It keeps nothing back between calls, so a record
// is out of the process before it counts as handled.
type lineWriter struct {
	w      io.Writer
	format format
	failed func()
	// pipe is nil unless w is one. Records then count once it has acknowledged them.
	pipe *pipe
	// Each processor can make lines while one more chunk is being written.
	buffers chan []byte

	turn chan struct{}         // full during a write
	err  atomic.Pointer[error] // after a failed write the output may end in half a line
}

func newLineWriter(w io.Writer, format format, failed func()) *lineWriter {
	o := &lineWriter{w: w, format: format, failed: failed, buffers: make(chan []byte, runtime.GOMAXPROCS(0)+1), turn: make(chan struct{}, 1)}
	for range cap(o.buffers) {
		o.buffers <- nil
	}
	return o
}

// write lets other shards have their turn between chunks.
func (o *lineWriter) write(ctx context.Context, batch consumer.Batch) error {
	line := o.format(batch.Shard)
	for records := batch.Records; len(records) > 0; {
		n, err := o.writeChunk(ctx, batch.Shard, records, line)
		if err != nil {
			return err
		}
		records = records[n:]
	}
	return nil
}

// writeChunk prints some of the first records, and returns how many.
func (o *lineWriter) writeChunk(ctx context.Context, shard *consumer.Shard, records []consumer.Record, line appendLine) (n int, err error) {
	var lines []byte
	select {
	case lines = <-o.buffers:
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	}
	size := flushSize
	if o.pipe != nil {
		size = o.pipe.chunkSize()
	}
	for n < len(records) && (n == 0 || len(lines) < size) {
		lines = line(lines, &records[n])
		n++
	}
	err = o.flush(ctx, shard, records[:n], lines)
	if cap(lines) > maxBuffer {
		lines = nil
	}
	o.buffers <- lines[:0]
	return n, err
}

func (o *lineWriter) flush(ctx context.Context, shard *consumer.Shard, records []consumer.Record, lines []byte) error {
	select {
	case o.turn <- struct{}{}:
		defer func() { <-o.turn }()
	case <-ctx.Done():
	}
	// The shard may have been lost while another's lines were being written.
	if err := errors.Join(context.Cause(ctx), o.failure()); err != nil {
		return err
	}
	write := func() error {
		if _, err := o.w.Write(lines); err != nil {
			o.fail(fmt.Errorf("writing records: %w", err))
		}
		return o.failure()
	}
	if o.pipe == nil {
		return write()
	}
	if err := o.pipe.awaitRoom(ctx, len(lines)); err != nil {
		return err
	}
	return o.pipe.send(shard, records, len(lines), write)
}

// fail keeps the first failure.
func (o *lineWriter) fail(err error) {
	o.err.CompareAndSwap(nil, &err)
	o.failed()
}

func (o *lineWriter) failure() error {
	if err := o.err.Load(); err != nil {
		return *err
	}
	return nil
}
