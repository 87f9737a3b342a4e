// Package sourcetest checks an implementation of [consumer.Source]. The memory, Kinesis and
// Kafka sources all pass it. It reads shards directly, and runs whole consumers on a store in memory.
//
// Call it from a test, with a way to make a stream and to change it:
//
//	sourcetest.Run(t, func(t *testing.T, test func(*testing.T, sourcetest.Stream)) {
//		queue := newQueue(t, "0", "1")
//		test(t, sourcetest.Stream{
//			Source:   func() consumer.Source { return mysource.New(queue.Address) },
//			Put:      queue.Append,
//			Grow:     func() { queue.AddShard("2") },
//			Recreate: queue.Recreate,
//		})
//	})
package sourcetest

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/consumers"
	"github.com/shardlease/shardlease/refresher"
)

// A Stream is an empty stream with the shards "0" and "1".
type Stream struct {
	// Source returns a source of the stream, as a new process would make it.
	Source func() consumer.Source
	// Put appends a record. Data can be empty, or up to 1 MiB.
	Put func(shard string, data []byte)
	// Grow adds the shard "2".
	Grow func()
	// Recreate deletes the stream, and creates it as it was at first.
	Recreate func()
	// Expire removes every record of shard "0". It is nil if records are kept for ever.
	Expire func()
	// Pushed says that the service chooses the size of a page.
	Pushed bool
}

// Run runs the suite, in parallel subtests. For each, with must call test with a new stream. The tests
// wait for seconds at a time, so with should do that inside [testing/synctest.Test] if the source allows.
func Run(t *testing.T, with func(t *testing.T, test func(*testing.T, Stream))) {
	for name, test := range map[string]func(suite){
		"a reader resumes after any record":                  suite.resume,
		"a reader starts at a time":                          suite.startAtTime,
		"data comes as it was put":                           suite.data,
		"an idle shard has no lag":                           suite.idle,
		"a failed read skips nothing":                        suite.failedRead,
		"pages fit the room":                                 suite.pages,
		"a page that is larger than expected waits for room": suite.surprise,
		"a join and a drain repeat nothing":                  suite.handoff,
		"a crash loses nothing":                              suite.crash,
		"a blocked shard holds up no other":                  suite.blocked,
		"a failing shard makes room, and reads again":        suite.failing,
		"latest is pinned once":                              suite.latest,
		"a new shard is read from its first record":          suite.grown,
		"records that aged out are reported":                 suite.expired,
		"a recreated stream stops a new worker":              suite.recreated,
		"a recreated stream stops a running one":             suite.recreatedWhileRunning,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			with(t, func(t *testing.T, stream Stream) { test(suite{consumers.NewRig(t), stream}) })
		})
	}
}

type suite struct {
	*consumers.Rig
	Stream
}

var oldest = refresher.Checkpoint{Position: refresher.TrimHorizon}

func (s suite) open(from refresher.Checkpoint) consumer.Reader {
	return consumers.Open(s.T, s.Source(), "0", from)
}

func (s suite) put(shard, words string) {
	for _, word := range strings.Fields(words) {
		s.Put(shard, []byte(word))
	}
}

func (s suite) resume() {
	s.put("0", "a b c")
	s.put("1", "other")
	all := consumers.Read(s.T, s.open(oldest), 3)
	check.Equal(s, "records", consumers.Words(all), "a b c")
	s.put("0", "d")
	for i, rest := range []string{"b c d", "c d", "d"} {
		check.Equal(s, "records after "+all[i].Position, consumers.Words(consumers.Read(s.T, s.open(all[i].Checkpoint()), 3-i)), rest)
	}
	check.Equal(s, "positions rise", all[0].Checkpoint().Compare(all[1].Checkpoint()), -1)
}

func (s suite) startAtTime() {
	s.put("0", "early")
	time.Sleep(2 * time.Second)
	from := refresher.Checkpoint{Position: refresher.AtTimestamp, Time: time.Now().Add(-time.Second)}
	waiting := s.open(from)
	page, err := waiting.Read(s.Context(), &consumers.Room{})
	check.OK(s, err)
	check.Equal(s, "records", consumers.Words(page.Records), "")
	s.put("0", "late")
	for _, reader := range []consumer.Reader{waiting, s.open(from)} {
		records := consumers.Read(s.T, reader, 1)
		check.Equal(s, "records", consumers.Words(records), "late")
		check.Equal(s, "its time is in range", records[0].Time.After(from.Time) && !records[0].Time.After(time.Now()), true)
	}
}

func (s suite) data() {
	want := [][]byte{{}, {0, 0xff, '\n'}, bytes.Repeat([]byte("large"), 150_000), []byte("small")}
	for _, data := range want {
		s.Put("0", data)
	}
	for i, record := range consumers.Read(s.T, s.open(oldest), len(want)) {
		check.Equal(s, "the data is equal, and not null", record.Data != nil && bytes.Equal(record.Data, want[i]), true)
		_ = append(record.Data, "must not reach the next record"...)
	}
}

func (s suite) idle() {
	s.put("0", "a")
	reader := s.open(oldest)
	consumers.Read(s.T, reader, 1)
	page, err := reader.Read(s.Context(), &consumers.Room{})
	check.OK(s, errors.Join(err, page.Lost))
	check.Equal(s, "the page is empty, not behind and not the last", len(page.Records) == 0 && page.Lag == 0 && !page.End, true)
	s.put("0", "b")
	check.Equal(s, "records", consumers.Words(consumers.Read(s.T, reader, 1)), "b")
}

func (s suite) failedRead() {
	s.put("0", "a")
	reader := s.open(oldest)
	consumers.Read(s.T, reader, 1)
	s.put("0", "b c")
	refused := errors.New("no room")
	_, err := reader.Read(s.Context(), &consumers.Room{Refuse: refused})
	check.Is(s, err, refused)
	ended, cancel := context.WithCancel(s.Context())
	cancel()
	page, _ := reader.Read(ended, &consumers.Room{}) // it may have had records at hand
	check.Equal(s, "records", consumers.Words(append(page.Records, consumers.Read(s.T, reader, 2-len(page.Records))...)), "b c")
}

func (s suite) pages() {
	const records, size = 40, 100 << 10
	s.Put("0", make([]byte, size))
	reader, room := s.open(oldest), &consumers.Room{}
	consumers.Read(s.T, reader, 1)
	for range records {
		s.Put("0", make([]byte, size)) // these compress to almost nothing
	}
	time.Sleep(5 * time.Second)
	for read := 0; read < records; {
		page, err := reader.Read(s.Context(), room)
		check.OK(s, err)
		if read += len(page.Records); !s.Pushed && page.Size() > room.PageSize()+2*size || page.Size() > 2*room.Reserved {
			s.Fatalf("a page takes %d bytes, with %d reserved and %d allowed", page.Size(), room.Reserved, room.PageSize())
		}
		if read < records && len(page.Records) > 0 && page.Lag < time.Second {
			s.Fatalf("the lag is %v with %d old records to go", page.Lag, records-read)
		}
	}
}

// A tightRoom grants a large reservation only to a reader that holds nothing meanwhile, so can wait.
type tightRoom struct{ consumers.Room }

func (r *tightRoom) Reserve(ctx context.Context, bytes int64) error {
	if _, brief := ctx.Deadline(); brief && bytes > 100<<10 {
		r.Reserved = 0
		<-ctx.Done()
		return ctx.Err()
	}
	r.Reserved = bytes
	return nil
}

func (s suite) surprise() {
	s.put("0", "small")
	reader, room := s.open(oldest), &tightRoom{}
	consumers.Read(s.T, reader, 1)
	s.Put("0", make([]byte, 900<<10)) // this compresses to almost nothing
	s.put("0", "after")
	ctx, cancel := context.WithCancel(s.Context())
	defer time.AfterFunc(consumers.Patience, cancel).Stop()
	for read := 0; read < 2; {
		page, err := reader.Read(ctx, room)
		check.OK(s, err)
		read += len(page.Records)
		if page.Size() > room.Reserved*5/4 {
			s.Fatalf("a page takes %d bytes, with %d reserved", page.Size(), room.Reserved)
		}
	}
}

func (s suite) handoff() {
	s.put("0", "a")
	s.put("1", "a")
	first := s.Start(s.Source())
	s.Expect("0", "a")
	s.Expect("1", "a")
	s.Start(s.Source())
	s.AwaitHeld(2, 2)
	s.put("0", "b")
	s.put("1", "b")
	check.OK(s, first.Stop())
	for _, shard := range []string{"0", "1"} {
		s.put(shard, "c")
		s.Expect(shard, "a b c")
	}
}

func (s suite) crash() {
	s.put("0", "a")
	first := s.Start(s.Source())
	s.Expect("0", "a")
	first.Crash()
	s.Start(s.Source())
	s.Expect("0", "a a")
}

func (s suite) blocked() {
	release := make(chan struct{})
	s.Config.Handler = func(ctx context.Context, batch consumer.Batch) error {
		if batch.Shard.ID == "0" {
			select {
			case <-release:
			case <-ctx.Done():
			}
		}
		return ctx.Err()
	}
	s.Start(s.Source())
	words := strings.Fields("a b c d e")
	for i, word := range words {
		s.put("0", word)
		s.put("1", word)
		s.Expect("1", strings.Join(words[:i+1], " "))
	}
	close(release)
	s.Expect("0", "a b c d e")
}

func (s suite) failing() {
	var failed, mended atomic.Bool
	s.Config.ReadAhead, s.Config.BatchSize, s.Config.BatchWait = 1<<20, 3, 10*time.Second
	s.Config.Handler = func(_ context.Context, batch consumer.Batch) error {
		if batch.Shard.ID == "0" && !mended.Load() {
			failed.Store(true)
			return errors.New("the database is down")
		}
		return nil
	}
	s.Start(s.Source())
	// Three pages make one batch, which fills the budget.
	var words []string
	for _, letter := range []string{"a", "b", "c"} {
		words = append(words, strings.Repeat(letter, 280<<10))
		s.put("0", words[len(words)-1])
		time.Sleep(time.Second)
	}
	s.Await("a failure", failed.Load)
	batch := strings.Join(words, " ")
	s.put("1", batch)
	s.Expect("1", batch)
	mended.Store(true)
	s.Expect("0", batch)
}

func (s suite) latest() {
	s.put("0", "early")
	time.Sleep(2 * time.Second)
	s.Config.From = consumer.Latest()
	first := s.Start(s.Source())
	s.AwaitHeld(2, 1)
	first.Crash()
	time.Sleep(s.Config.LeaseDuration)
	s.put("0", "between")
	time.Sleep(2 * time.Second)
	s.Start(s.Source())
	s.Expect("0", "between")
}

func (s suite) grown() {
	s.Config.From = consumer.Latest()
	s.Start(s.Source())
	s.AwaitHeld(2, 1)
	s.Grow()
	s.put("2", "a b")
	s.Expect("2", "a b")
}

// readThenStop leaves a group that has read one record.
func (s suite) readThenStop() {
	s.put("0", "read")
	w := s.Start(s.Source())
	s.Expect("0", "read")
	check.OK(s, w.Stop())
}

func (s suite) expired() {
	if s.Expire == nil {
		s.Skip("nothing ages out")
	}
	s.readThenStop()
	s.put("0", "unread")
	s.Expire()
	s.put("0", "kept")
	s.Start(s.Source())
	s.Expect("0", "read kept")
	check.Equal(s, "the loss is reported", slices.ContainsFunc(strings.Split(s.Losses(), "\n"), func(loss string) bool {
		return strings.HasPrefix(loss, "0: ")
	}), true)
}

func (s suite) recreated() {
	s.readThenStop()
	time.Sleep(time.Second)
	s.Recreate()
	s.put("0", "x y z")
	check.Is(s, s.Start(s.Source()).Wait(), consumer.ErrRecreated)
	s.Expect("0", "read")
}

func (s suite) recreatedWhileRunning() {
	s.put("0", "read")
	w := s.Start(s.Source())
	s.Expect("0", "read")
	time.Sleep(time.Second)
	s.Recreate()
	check.Is(s, w.Wait(), consumer.ErrRecreated)
}
