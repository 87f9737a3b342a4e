package fakekinesis

import (
	"context"
	"io"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws/protocol/eventstream"

	"github.com/shardlease/shardlease/internal/pace"
)

const (
	subscriptionLife = 5 * time.Minute
	// A subscription that is younger than this cannot be taken over.
	takeoverAfter   = 5 * time.Second
	heartbeat       = 5 * time.Second
	maxEventRecords = 1000
)

// A feed is one consumer's use of one shard.
type feed struct {
	attempts  rate
	joined    time.Time // when the latest subscription began
	paidUntil time.Time // when all its events would have been sent at the limit
}

type subscription struct {
	stream *Stream
	shard  *shard
	feed   *feed
	at     place
	began  time.Time
	muted  int // the stream's count when it began
	w      *io.PipeWriter
}

// Mute makes the open subscriptions fall silent without closing.
func (s *Stream) Mute() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.muted++
}

func (s *Stream) subscribe(ctx context.Context, r Request) reply {
	sh, c := s.find(r.ShardID), s.consumerOf(r)
	if sh == nil || c == nil {
		return reply{code: notFound}
	}
	if c.feeds[sh] == nil {
		c.feeds[sh] = &feed{}
	}
	f := c.feeds[sh]
	at, ok := s.seek(sh, r.StartingPosition)
	switch {
	case !ok:
		return reply{code: invalidArgument}
	case !f.attempts.allow(1):
		return reply{code: LimitExceeded}
	case time.Now().Before(c.active), time.Since(f.joined) < takeoverAfter:
		return reply{code: inUse}
	}
	f.joined = time.Now()
	sh.wake() // an earlier subscription is to notice
	reader, writer := io.Pipe()
	context.AfterFunc(ctx, func() { writer.CloseWithError(ctx.Err()) })
	sub := &subscription{stream: s, shard: sh, feed: f, at: at, began: f.joined, muted: s.muted, w: writer}
	go sub.push(ctx)
	return reply{events: reader}
}

// A step is what a subscription does next: nothing ever again, fail, wait for its limit, or send a page.
type step struct {
	silent bool
	code   string
	wait   time.Duration
	page   page
	grown  <-chan struct{}
}

func (sub *subscription) push(ctx context.Context) {
	open := sub.send("event", "initial-response", []byte("{}"))
	for open && time.Since(sub.began) < subscriptionLife {
		switch next := sub.nextStep(); {
		case next.silent:
			return
		case next.code != "":
			sub.send("exception", next.code, marshal(object{"message": "scripted"}))
			open = false
		case next.wait > 0:
			open = pace.Sleep(ctx, next.wait)
		default:
			open = sub.sendPage(ctx, next.page, next.grown)
		}
	}
	_ = sub.w.Close() // it never fails
}

func (sub *subscription) nextStep() step {
	s := sub.stream
	s.mu.Lock()
	defer s.mu.Unlock()
	next := step{silent: s.muted != sub.muted, wait: time.Until(sub.feed.paidUntil), grown: sub.shard.grown}
	if sub.feed.joined.After(sub.began) {
		next.code = inUse // the newcomer wins
	} else if s.fault != nil && next.wait <= 0 {
		next.code = s.fault("SubscribeToShardEvent", Request{ShardID: sub.shard.id})
	}
	if !next.silent && next.code == "" && next.wait <= 0 {
		next.page = s.read(sub.shard, sub.at, maxEventRecords, maxReplyBytes)
		sub.at = next.page.next
		sub.feed.paidUntil = time.Now().Add(timeToServe(next.page.bytes))
	}
	return next
}

// sendPage then waits until there is something more to say, and reports whether the subscription goes on.
func (sub *subscription) sendPage(ctx context.Context, p page, grown <-chan struct{}) bool {
	event := p.encode("ContinuationSequenceNumber", formatSequence(max(p.next.Sequence, 1)))
	if !sub.send("event", "SubscribeToShardEvent", event) || p.ends() {
		return false
	}
	behind := p.more || p.lag > 0 && !p.next.Stranded
	return behind || pace.Until(ctx, grown, heartbeat)
}

func (sub *subscription) send(kind, name string, payload []byte) bool {
	return eventstream.NewEncoder().Encode(sub.w, eventstream.Message{Payload: payload, Headers: eventstream.Headers{
		{Name: ":message-type", Value: eventstream.StringValue(kind)},
		{Name: ":" + kind + "-type", Value: eventstream.StringValue(name)},
	}}) == nil
}
