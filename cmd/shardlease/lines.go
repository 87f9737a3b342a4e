package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/shardlease/shardlease/consumer"
)

// A line is one record of the output.
type line struct {
	Stream   string    `json:"stream"`
	Shard    string    `json:"shard"`
	Position string    `json:"position"`
	Key      string    `json:"key"`
	Time     time.Time `json:"time"`
	Data     *string   `json:"data,omitempty"`
	Binary   []byte    `json:"data_base64,omitempty"`
}

// A lineWriter prints batches. It keeps no buffer between calls, so a record is
// out of the process before it counts as handled.
type lineWriter struct {
	w      io.Writer
	failed func()

	mu  sync.Mutex
	err atomic.Pointer[error] // after a failed write the output may end in half a line
}

func (o *lineWriter) write(ctx context.Context, batch consumer.Batch) error {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	for _, record := range batch.Records {
		l := line{Stream: batch.Stream, Shard: batch.Shard, Position: record.Position, Key: record.Key, Time: record.Time.UTC()}
		if utf8.Valid(record.Data) {
			l.Data = new(string(record.Data))
		} else {
			l.Binary = record.Data
		}
		if err := encoder.Encode(l); err != nil {
			return err
		}
	}
	lines := printableJSON(text.Bytes())

	o.mu.Lock()
	defer o.mu.Unlock()
	// The shard may have been lost while another's lines were being written.
	if err := context.Cause(ctx); err != nil {
		return err
	}
	if o.failure() == nil {
		if _, err := o.w.Write(lines); err != nil {
			o.err.Store(new(fmt.Errorf("writing records: %w", err)))
			o.failed()
		}
	}
	return o.failure()
}

func (o *lineWriter) failure() error {
	if err := o.err.Load(); err != nil {
		return *err
	}
	return nil
}
