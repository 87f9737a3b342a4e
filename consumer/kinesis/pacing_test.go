package kinesis_test

import (
	"context"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/fakekinesis"
)

func underEachModel(t *testing.T, shards int, test func(*rig, fakekinesis.Model)) {
	for _, model := range fakekinesis.Models {
		t.Run(model.String(), func(t *testing.T) {
			polling(t, shards, func(r *rig) {
				r.SetModel(model)
				test(r, model)
			})
		})
	}
}

// A tally counts what a handler is given.
type tally struct{ records, longestPause atomic.Int64 }

// tally makes the next workers count their records, and keep none.
func (r *rig) tally() *tally {
	var counted tally
	var last atomic.Pointer[time.Time]
	r.forget = true
	r.cfg.Handler = func(_ context.Context, batch consumer.Batch) error {
		counted.records.Add(int64(len(batch.Records)))
		if before := last.Swap(new(time.Now())); before != nil {
			counted.longestPause.Store(max(counted.longestPause.Load(), int64(time.Since(*before))))
		}
		return nil
	}
	return &counted
}

func (r *rig) fillAll(shards, records, size int) {
	data := make([]byte, size)
	for shard := range shards {
		r.Fill(strconv.Itoa(shard), records, data)
	}
}

func (r *rig) within(what string, got, least, most int64) {
	r.Helper()
	if got < least || got > most {
		r.Errorf("%s: got %d, want %d to %d", what, got, least, most)
	}
}

func TestTwoGroupsThatAreBehindLeaveRoomForEachOther(t *testing.T) {
	polling(t, 1, func(r *rig) {
		r.SetModel(fakekinesis.Bucket)
		r.fillAll(1, 1000, 100_000) // 21 records a second at the limit
		first := r.tally()
		r.start()
		r.cfg.Group = "second"
		second := r.tally()
		r.start()
		time.Sleep(15 * time.Second)
		r.within("records of the first", first.records.Load(), 80, 260)
		r.within("records of the second", second.records.Load(), 80, 260)
		r.within("throttled calls", int64(r.Calls(fakekinesis.Throttled)), 1, 14)
	})
}

func TestDroppedReplyCountsTowardsTheLimit(t *testing.T) {
	const shards = 4
	polling(t, shards, func(r *rig) {
		r.cfg.ReadAhead = 1 << 20
		counted := r.tally()
		count := r.cfg.Handler
		r.cfg.Handler = func(ctx context.Context, batch consumer.Batch) error {
			if len(batch.Records[0].Data) > 1 {
				time.Sleep(300 * time.Millisecond) // the other shards' replies find no room meanwhile
			}
			return count(ctx, batch)
		}
		r.fillAll(shards, 1, 1)
		r.start()
		time.Sleep(2 * time.Second)
		r.fillAll(shards, 1, 2<<20)
		time.Sleep(10 * time.Second)
		check.Equal(r, "records", counted.records.Load(), 2*shards)
		check.Equal(r, "throttled calls", r.Calls(fakekinesis.Throttled), 0)
	})
}

func TestFullShardStaysCaughtUpThroughAHandoff(t *testing.T) {
	underEachModel(t, 1, func(r *rig, model fakekinesis.Model) {
		counted := r.tally()
		first := r.start()
		writing, stop := context.WithTimeout(r.Context(), 5*time.Second+time.Millisecond)
		defer stop()
		go func() {
			for pace.Sleep(writing, 100*time.Millisecond) {
				r.fillAll(1, 2, 50_000)
			}
		}()
		time.Sleep(1900 * time.Millisecond)
		check.Equal(r, "throttled calls", r.Calls(fakekinesis.Throttled), 0)
		r.within("longest pause in ms", counted.longestPause.Load()/1e6, 0, 500)
		r.start()
		time.Sleep(time.Second)
		check.OK(r, first.stop())
		<-writing.Done()
		time.Sleep(time.Second)
		check.Equal(r, "records", counted.records.Load(), 100)
		longest := int64(700)
		if model == fakekinesis.Lockout {
			longest = 2500 // one refusal shuts the shard for a second
		}
		r.within("longest pause in ms", counted.longestPause.Load()/1e6, 0, longest)
	})
}

func TestCallsThatAreHeldUpOnTheirWayCauseNoThrottle(t *testing.T) {
	polling(t, 1, func(r *rig) {
		var calls atomic.Int64
		r.through(func(request *http.Request) (*http.Response, error) {
			if isGetRecords := strings.HasSuffix(request.Header.Get("X-Amz-Target"), "GetRecords"); isGetRecords {
				time.Sleep(time.Duration(calls.Add(1)%3) * 20 * time.Millisecond)
			}
			return r.Do(request)
		})
		r.fillAll(1, 500, 50_000) // 42 records a second at the limit
		counted := r.tally()
		r.start()
		time.Sleep(6 * time.Second)
		r.within("records", counted.records.Load(), 210, 280)
		check.Equal(r, "throttled calls", r.Calls(fakekinesis.Throttled), 0)
	})
}

func TestAReaderThatIsThrottledNowAndThenOutrunsAFullShard(t *testing.T) {
	polling(t, 1, func(r *rig) {
		r.SetModel(fakekinesis.Bucket)
		calls := 0
		r.SetFault(func(operation string, _ fakekinesis.Request) string {
			if calls++; operation == "GetRecords" && calls%8 == 0 {
				return fakekinesis.Throttled
			}
			return ""
		})
		r.fillAll(1, 1000, 50_000) // a shard is written at 21 of these a second at most
		counted := r.tally()
		r.start()
		time.Sleep(20 * time.Second)
		r.within("records", counted.records.Load(), 25*20, 1000)
	})
}

func TestRepliesOfUnknownLengthAreNotTakenForTheLargest(t *testing.T) {
	const shards = 15
	polling(t, shards, func(r *rig) {
		r.through(func(request *http.Request) (*http.Response, error) {
			reply, err := r.Do(request)
			if err == nil {
				reply.ContentLength, reply.Body = -1, slowBody{reply.Body}
			}
			return reply, err
		})
		counted := r.tally()
		r.fillAll(shards, 1, 1000)
		r.start()
		time.Sleep(3 * time.Second)
		r.fillAll(shards, 100, 1000)
		time.Sleep(time.Second)
		check.Equal(r, "records", counted.records.Load(), shards*101)
	})
}

// A slowBody arrives at 2 MB a second.
type slowBody struct{ io.ReadCloser }

func (b slowBody) Read(buffer []byte) (int, error) {
	n, err := b.ReadCloser.Read(buffer)
	time.Sleep(time.Duration(n) * time.Second / 2e6)
	return n, err
}
