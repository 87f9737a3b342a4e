package kafka

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/internal/allowance"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/refresher"
)

const (
	// An idle partition yields an empty page this often.
	idlePage = 3 * time.Second
	// A change of leader is normal, and is reported only if it lasts.
	failurePatience = 5 * time.Second
	// After this long the leader is asked again which replica is nearest.
	replicaAge = 5 * time.Minute

	// With a large budget, a page still has to fit well within a reply.
	maxPage = 16 << 20
	// Until it is known, records are taken to fill this many times their bytes on the wire.
	firstExpansion = 32.0
	// Batches that came without a reservation are kept this long for one, and are then fetched again.
	roomPatience = 10 * time.Millisecond
)

// A shape is what a page was like, as a guide to the next.
type shape struct {
	expansion float64 // from bytes on the wire to bytes in memory
	largest   int64   // batch, on the wire
}

func (s shape) inMemory(raw int64) int64 { return int64(float64(raw) * s.expansion) }

// A reader reads one partition.
type reader struct {
	cursor
	seat *seat
	// replica, unless -1, is the nearer broker that the leader has sent it to.
	replica   int32
	replicaAt time.Time
	failedAt  time.Time

	heard  bool // from a broker, since it began or failed
	behind bool
	shape  *shape // nil until it has seen a batch
	// following is the size of the next batch, or 0 if that is not known.
	following int64
	// dropped is the room that the latest answer needed, if it had to be dropped for lack of that.
	dropped int64

	recordTime time.Time // of the last record read
	backlog    backlog
}

// A backlog is where the log ended at some time. Until the reader gets there, it is at least that far behind.
type backlog struct {
	end  int64
	seen time.Time
}

// NewReader implements [consumer.Source].
func (s *Source) NewReader(shard string, from refresher.Checkpoint) consumer.Reader {
	return &reader{cursor: cursor{source: s, shard: shard, from: from}, replica: -1, recordTime: from.Time}
}

func (r *reader) Close() {
	if r.seat != nil {
		r.seat.leave()
		r.seat = nil
	}
}

func (r *reader) Read(ctx context.Context, room consumer.Room) (consumer.Page, error) {
	backoff := pace.Backoff{Min: 50 * time.Millisecond, Max: time.Second}
	var began time.Time // to fail
	for {
		page, err := r.read(ctx, room)
		if errors.Is(err, errAgain) {
			continue
		}
		if err == nil {
			return page, nil
		}
		r.replica, r.failedAt, r.heard, r.behind = -1, time.Now(), false, false
		began = cmp.Or(began, r.failedAt)
		err = r.source.explain("reading partition "+r.shard+" of", err)
		if refresher.Permanent(err) || time.Since(began) > failurePatience || room.Reserve(ctx, 0) != nil || !backoff.Wait(ctx) {
			return consumer.Page{}, err
		}
	}
}

var errAgain = errors.New("fetch again")

func (r *reader) read(ctx context.Context, room consumer.Room) (consumer.Page, error) {
	limit := min(room.PageSize(), maxPage)
	expected := r.expect()
	ask := r.ask(int64(float64(limit) / expected.expansion))
	l, err := r.route(ctx)
	// An idle partition reserves nothing, or a thousand would fill the budget.
	var need int64
	if r.behind {
		need = max(expected.inMemory(ask), r.dropped)
	}
	allowed := &allowance.Allowance{Room: room}
	if err == nil {
		err = allowed.Reserve(ctx, need)
	}
	if err != nil {
		return consumer.Page{}, err
	}
	a, err := r.fetch(ctx, l, ask)
	if err != nil {
		return consumer.Page{}, err
	}
	var d decoded
	err = allowed.Cover(ctx, r.expect().inMemory(int64(len(a.RecordBatches))), roomPatience)
	if err == nil {
		d, err = r.source.decode(ctx, a, r.offset, limit, allowed)
	}
	if tooLarge, ok := errors.AsType[*allowance.TooLargeError](err); ok {
		r.behind, r.following, r.dropped = true, batchSize(a.RecordBatches), tooLarge.Bytes
		return consumer.Page{}, errAgain
	}
	if err != nil {
		return consumer.Page{}, err
	}
	r.dropped = 0
	return r.page(a, d), nil
}

// ask returns how many bytes to fetch, of about so many that would fill a page. The
// broker sends the last batch cut short, for nothing. So if a second like the next would
// not fit, ask for just that, and enough of the one after to learn its size.
func (r *reader) ask(fill int64) int64 {
	if r.following > fill/2 {
		return r.following + lengthEnd
	}
	largest := r.expect().largest
	return max(fill, largest+largest/32)
}

// expect goes by the topic's other partitions until this one has shown its own shape.
func (r *reader) expect() shape { return *cmp.Or(r.shape, r.source.shape.Load()) }

// route returns the leader, once that is known to have what was read.
func (r *reader) route(ctx context.Context) (leader, error) {
	if err := r.begin(ctx); err != nil {
		return leader{}, err
	}
	l, err := r.source.leaderOf(ctx, r.partition, r.failedAt)
	if err == nil {
		err = r.validate(ctx, l)
	}
	return l, err
}

func (r *reader) fetch(ctx context.Context, l leader, bytes int64) (answer, error) {
	broker := l.broker
	if r.replica >= 0 && time.Since(r.replicaAt) < replicaAge {
		broker = r.replica
	}
	if r.seat == nil || r.seat.broker != broker {
		r.Close()
		r.seat = r.source.cluster.join(broker)
	}
	patience := idlePage
	if !r.heard {
		patience = 0
	}
	w := want{r.source, r.partition, l.epoch, r.fetchFrom(), int32(min(bytes, 1<<30)), r.behind}
	a := r.seat.fetch(ctx, w, r.behind || !r.heard, patience)
	switch {
	case errors.Is(a.err, errUnreserved):
		r.behind, r.following = true, batchSize(a.RecordBatches)
		return a, errAgain
	case errors.Is(a.err, kerr.OffsetOutOfRange) && broker == l.broker: // a replica may just be behind
		return a, r.recover(ctx, a.sent)
	case a.err == nil && a.PreferredReadReplica >= 0 && a.PreferredReadReplica != broker:
		r.replica, r.replicaAt = a.PreferredReadReplica, time.Now()
		return a, errAgain
	case a.err != nil:
		return a, a.err
	}
	return a, r.explainMissingEpoch(ctx, a.RecordBatches)
}

// page moves the cursor past what was decoded.
func (r *reader) page(a answer, d decoded) consumer.Page {
	page := consumer.Page{Records: d.records, Lost: r.lost}
	r.following = batchSize(a.RecordBatches[d.raw:])
	if d.next > r.offset {
		r.offset, r.epoch, r.moved = d.next, d.epoch, true
	}
	if n := len(d.records); n > 0 {
		last := d.records[n-1].Checkpoint()
		r.recordTime, r.shape = last.Time, &shape{max(float64(d.size)/float64(d.raw), 1), d.largest}
		r.source.shape.Store(r.shape)
		r.moved = last.Position != resumeAt(r.offset, r.epoch).Position
	}
	if r.moved {
		page.Passed = new(resumeAt(r.offset, r.epoch))
		page.Passed.Time = r.recordTime
	}
	r.lost, r.moved, r.heard, r.behind = nil, false, true, r.offset < r.source.cluster.end(&a)
	if r.offset >= min(r.backlog.end, a.HighWatermark) {
		r.backlog = backlog{a.HighWatermark, time.Now()}
	}
	if r.offset < a.HighWatermark {
		page.Lag = r.lag()
	} else if len(d.records) == 0 {
		page.IdleUntil = a.sent
	}
	return page
}

// lag is for a partition whose log goes on. The last record's age says nothing if its timestamp
// is missing or in the future, or if what follows waits behind an open transaction.
func (r *reader) lag() time.Duration {
	waited := time.Since(r.backlog.seen)
	if r.behind && !r.recordTime.IsZero() {
		return max(waited, time.Since(r.recordTime))
	}
	return waited
}
