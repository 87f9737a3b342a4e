// Package memory is a [consumer.Source] that lives in one process, for testing
// handlers. Pair it with the store in refresher/memory.
package memory

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/refresher"
)

// An idle shard yields an empty page this often.
const idlePage = 5 * time.Second

// A Source is a stream in memory. Positions in a shard count from "1".
type Source struct {
	name, id string

	mu     sync.Mutex
	shards map[string]*shard
}

type shard struct {
	parents []string
	records []consumer.Record
	ended   time.Time     // zero while it is open
	grown   chan struct{} // closed and replaced on every change
}

// New returns a stream with the given shards.
func New(name string, shards ...string) *Source {
	s := &Source{name: name, id: uuid.NewString(), shards: map[string]*shard{}}
	for _, id := range shards {
		s.AddShard(id)
	}
	return s
}

// AddShard adds a shard and ends its parents, as a split or a merge does.
// It panics if the shard exists or a parent does not.
func (s *Source) AddShard(id string, parents ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shards[id] != nil {
		panic(fmt.Sprintf("stream %q already has shard %q", s.name, id))
	}
	for _, parent := range parents {
		s.change(parent).ended = time.Now()
	}
	s.shards[id] = &shard{parents: slices.Clone(parents), grown: make(chan struct{})}
}

// Put appends a record and returns its position. With the key "" the record has
// none, so no order among others if they are handled at once. It panics unless the shard is open.
func (s *Source) Put(shardID, key string, data []byte) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	sh := s.change(shardID)
	if !sh.ended.IsZero() {
		panic(fmt.Sprintf("shard %q of stream %q has ended", shardID, s.name))
	}
	position := strconv.Itoa(len(sh.records) + 1)
	sh.records = append(sh.records, consumer.Record{Position: position, Key: key, NullKey: key == "", Time: time.Now(), Data: slices.Clone(data)})
	return position
}

// change wakes the shard's readers, which run once the caller unlocks s.mu.
func (s *Source) change(id string) *shard {
	sh := s.shards[id]
	if sh == nil {
		panic(fmt.Sprintf("stream %q has no shard %q", s.name, id))
	}
	close(sh.grown)
	sh.grown = make(chan struct{})
	return sh
}

// Name implements [consumer.Source].
func (s *Source) Name() string { return s.name }

// Describe implements [consumer.Source].
func (s *Source) Describe(context.Context) (consumer.Stream, error) {
	return consumer.Stream{ID: s.id, Now: time.Now(), ShardsSince: s.shardsSince}, nil
}

// Open implements [consumer.Source].
func (*Source) Open(context.Context) error { return nil }

// Shards implements [consumer.Source].
func (s *Source) Shards(ctx context.Context) ([]consumer.ShardInfo, error) {
	return s.shardsSince(ctx, time.Time{})
}

func (s *Source) shardsSince(_ context.Context, t time.Time) ([]consumer.ShardInfo, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var shards []consumer.ShardInfo
	for id, sh := range s.shards {
		if sh.ended.IsZero() || !sh.ended.Before(t) {
			shards = append(shards, consumer.ShardInfo{ID: id, Parents: slices.Clone(sh.parents)})
		}
	}
	return shards, nil
}

// NewReader implements [consumer.Source].
func (s *Source) NewReader(shard string, from refresher.Checkpoint) consumer.Reader {
	return &reader{source: s, shard: shard, from: from}
}

type reader struct {
	source *Source
	shard  string
	from   refresher.Checkpoint
}

func (r *reader) Close() {}

func (r *reader) Read(ctx context.Context, room consumer.Room) (consumer.Page, error) {
	page, grown, err := r.next(room.PageSize())
	if err == nil && len(page.Records) == 0 && !page.End {
		if !pace.Until(ctx, grown, idlePage) {
			return page, ctx.Err()
		}
		page, _, err = r.next(room.PageSize())
	}
	if err == nil && len(page.Records) > 0 {
		err = room.Reserve(ctx, page.Size())
	}
	if err != nil {
		return consumer.Page{}, err
	}
	for i, record := range page.Records {
		page.Records[i].Data, r.from.Position = slices.Clone(record.Data), record.Position
	}
	return page, nil
}

// next returns the page that follows the reader's position.
func (r *reader) next(size int64) (page consumer.Page, grown <-chan struct{}, err error) {
	r.source.mu.Lock()
	defer r.source.mu.Unlock()
	sh := r.source.shards[r.shard]
	if sh == nil {
		return page, nil, fmt.Errorf("stream %q has no shard %q", r.source.name, r.shard)
	}
	first := 0
	switch r.from.Position {
	case refresher.TrimHorizon:
	case refresher.AtTimestamp:
		first, _ = slices.BinarySearchFunc(sh.records, r.from.Time, func(r consumer.Record, t time.Time) int { return r.Time.Compare(t) })
	default:
		if first, err = strconv.Atoi(r.from.Position); err != nil || first < 0 || first > len(sh.records) {
			return page, nil, fmt.Errorf("shard %q has no position %q", r.shard, r.from.Position)
		}
	}
	end := first
	for ; end < len(sh.records) && size > 0; end++ {
		size -= consumer.Page{Records: sh.records[end : end+1]}.Size()
	}
	if page.Records = slices.Clone(sh.records[first:end]); end < len(sh.records) {
		page.Lag = time.Since(sh.records[end].Time)
	}
	page.End = !sh.ended.IsZero() && end == len(sh.records)
	return page, sh.grown, nil
}
