package sim

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/refresher"
)

// A logShard splits as a Kinesis shard does, and is compacted and truncated as a Kafka partition is.
// It is guarded by the lock of its consumerSim.
type logShard struct {
	id      string
	parents []*logShard
	ended   bool
	entries []*entry // those that it still has
	written map[spot]*entry
	next    int // the offset of the next entry
	// partings has, for each earlier epoch, the offset from which the log differs from what it was then.
	partings []int

	// holder is the latest taker of its lease, unless there has been a reset since.
	holder *holding
	// losses counts the truncations that readers have reported.
	losses int
}

type spot struct {
	offset int
	epoch  int32
}

// An entry is a record, and what has become of it since the latest reset.
type entry struct {
	spot
	shard  *logShard
	key    string // "" for none
	size   int
	poison bool
	// previous is the entry that must be handled before it.
	previous *entry
	removed  bool
	fate
}

func (e *entry) String() string { return fmt.Sprintf("%s@%d/%d", e.shard.id, e.offset, e.epoch) }

// zeros is the data of every record.
var zeros = make([]byte, 300<<10)

func (e *entry) record() consumer.Record {
	return consumer.Record{Position: strconv.Itoa(e.offset), Epoch: e.epoch, Key: e.key, NullKey: e.key == "", Data: zeros[:e.size]}
}

func (sh *logShard) epoch() int32 { return int32(len(sh.partings)) }

func (sh *logShard) info() consumer.ShardInfo {
	info := consumer.ShardInfo{ID: sh.id}
	for _, parent := range sh.parents {
		info.Parents = append(info.Parents, parent.id)
	}
	return info
}

func (sh *logShard) entryOf(r consumer.Record) *entry {
	offset, _ := strconv.Atoi(r.Position)
	return sh.written[spot{offset, r.Epoch}]
}

// put appends an entry. With keyed it follows only those of its key.
func (sh *logShard) put(e *entry, keyed bool) {
	e.shard, e.spot = sh, spot{sh.next, sh.epoch()}
	for _, earlier := range slices.Backward(sh.entries) {
		if !keyed || e.key != "" && earlier.key == e.key {
			e.previous = earlier
			break
		}
	}
	sh.entries = append(sh.entries, e)
	sh.written[e.spot] = e
	sh.next++
}

func (sh *logShard) remove(gone func(*entry) bool) {
	for _, e := range sh.entries {
		e.removed = gone(e)
	}
	sh.entries = slices.DeleteFunc(sh.entries, func(e *entry) bool { return e.removed })
}

// truncate drops the entries from an offset on. Their offsets are used again, in a new epoch.
func (sh *logShard) truncate(offset int) {
	sh.remove(func(e *entry) bool { return e.offset >= offset })
	sh.partings = append(sh.partings, offset)
	for epoch := range sh.partings {
		sh.partings[epoch] = min(sh.partings[epoch], offset)
	}
	sh.next = offset
}

// validUpTo returns the last offset of today's log that a checkpoint covers.
func (sh *logShard) validUpTo(c refresher.Checkpoint) int {
	if c.Position == refresher.ShardEnd {
		return math.MaxInt
	}
	offset, _ := strconv.Atoi(c.Position) // 0 at the start
	if c.Epoch < sh.epoch() {
		return min(offset, sh.partings[c.Epoch]-1)
	}
	return offset
}

// A logSource is one worker's view of the shards.
type logSource struct {
	sim     *consumerSim
	readers map[*logReader]bool
}

func (*logSource) Name() string               { return "s" }
func (*logSource) Open(context.Context) error { return nil }

func (*logSource) Describe(context.Context) (consumer.Stream, error) {
	return consumer.Stream{ID: "only", Now: time.Now()}, nil
}

func (s *logSource) Shards(context.Context) (shards []consumer.ShardInfo, _ error) {
	s.sim.mu.Lock()
	defer s.sim.mu.Unlock()
	for _, sh := range s.sim.shards {
		shards = append(shards, sh.info())
	}
	return shards, nil
}

func (s *logSource) NewReader(shard string, from refresher.Checkpoint) consumer.Reader {
	s.sim.mu.Lock()
	defer s.sim.mu.Unlock()
	r := &logReader{source: s, shard: s.sim.shard(shard), at: from}
	s.readers[r] = true
	if h := r.shard.holder; h != nil {
		if h.readers++; h.readers > 1 {
			consumerReached.mark("records were dropped and read again")
		}
	}
	return r
}

// unhandledBytes returns the size of what its open readers have read, and no handler has been through.
func (s *logSource) unhandledBytes() (bytes int) {
	for r := range s.readers {
		if r.ctx == nil || r.ctx.Err() != nil {
			continue // its records have been dropped, and it is about to be closed
		}
		r.read = slices.DeleteFunc(r.read, func(e *entry) bool { return e.everAccepted })
		for _, e := range r.read {
			bytes += e.size
		}
	}
	return bytes
}

type logReader struct {
	source *logSource
	shard  *logShard
	at     refresher.Checkpoint
	read   []*entry
	ctx    context.Context // of the latest read that succeeded
}

func (r *logReader) Close() {
	r.source.sim.mu.Lock()
	defer r.source.sim.mu.Unlock()
	delete(r.source.readers, r)
}

func (r *logReader) Read(ctx context.Context, room consumer.Room) (consumer.Page, error) {
	s := r.source.sim
	if !pace.Sleep(ctx, s.chance.between(0, 50*time.Millisecond)) || s.network.faulty.Load() && s.chance.odds(0.05) {
		return consumer.Page{}, errors.New("the read failed")
	}
	page, entries := r.next(room.PageSize())
	if len(entries) == 0 && page.Passed == nil && !page.End {
		pace.Sleep(ctx, time.Second)
		return page, ctx.Err()
	}
	if err := room.Reserve(ctx, page.Size()); err != nil {
		return consumer.Page{}, err
	}
	if page.Passed != nil {
		r.at = *page.Passed
	} else if len(entries) > 0 {
		r.at = page.Records[len(entries)-1].Checkpoint()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	r.read, r.ctx = append(r.read, entries...), ctx
	if page.Lost != nil {
		r.shard.noteLoss()
	}
	return page, nil
}

func (r *logReader) next(room int64) (page consumer.Page, entries []*entry) {
	s, sh := r.source.sim, r.shard
	s.mu.Lock()
	defer s.mu.Unlock()
	after := sh.validUpTo(r.at)
	passTo := func(offset int) *refresher.Checkpoint {
		return &refresher.Checkpoint{Position: strconv.Itoa(offset), Epoch: sh.epoch()}
	}
	if offset, _ := strconv.Atoi(r.at.Position); after < offset {
		return consumer.Page{Lost: errors.New("the log was truncated"), Passed: passTo(after)}, nil
	}
	most := pick(s.chance, 3, 50, 1000)
	for _, e := range sh.entries {
		if e.offset <= after {
			continue
		}
		if room <= 0 || len(entries) == most {
			return page, entries
		}
		entries, page.Records = append(entries, e), append(page.Records, e.record())
		room -= int64(e.size)
		after = e.offset
	}
	if after < sh.next-1 { // the last entries were compacted
		page.Passed = passTo(sh.next - 1)
	}
	page.End = sh.ended
	for _, other := range s.shards {
		if slices.Contains(other.parents, sh) {
			page.Children = append(page.Children, other.info())
		}
	}
	return page, entries
}
