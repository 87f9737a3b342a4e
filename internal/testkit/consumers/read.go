package consumers

import (
	"context"
	"errors"
	"testing"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/refresher"
)

// Room grants every reservation unless Refuse is set.
type Room struct {
	Size, Reserved int64
	Refuse         error
}

// PageSize implements [consumer.Room].
func (r *Room) PageSize() int64 { return max(r.Size, 512<<10) }

// Reserve implements [consumer.Room].
func (r *Room) Reserve(_ context.Context, bytes int64) error {
	r.Reserved = bytes
	return r.Refuse
}

// Borrow implements [consumer.Room].
func (*Room) Borrow(*consumer.Buffer) bool { return false }

// Open returns a reader that is closed with the test.
func Open(t *testing.T, source consumer.Source, shard string, from refresher.Checkpoint) consumer.Reader {
	_, err := source.Describe(t.Context())
	check.OK(t, err)
	check.OK(t, source.Open(t.Context()))
	reader := source.NewReader(shard, from)
	t.Cleanup(reader.Close)
	return reader
}

// Read reads until it has at least n records, and fails on any loss.
func Read(t *testing.T, reader consumer.Reader, n int) (records []consumer.Record) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	for len(records) < n {
		page, err := reader.Read(ctx, &Room{})
		check.OK(t, errors.Join(err, page.Lost))
		records = append(records, page.Records...)
	}
	return records
}
