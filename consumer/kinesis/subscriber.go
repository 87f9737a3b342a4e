package kinesis

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/internal/allowance"
	"github.com/shardlease/shardlease/internal/pace"
)

const (
	// For each consumer and shard, Kinesis allows one attempt to subscribe a
	// second, and none within five seconds of one that succeeded.
	subscribeEvery   = time.Second
	resubscribeAfter = 5 * time.Second
	// A connection buffers records outside the budget, so one that has waited this long for room is closed.
	roomPatience = 5 * time.Second
	// So is one that is left unread for this long, if connectionBuffer for every shard would not fit the budget.
	unreadLimit      = 30 * time.Second
	connectionBuffer = 4 << 20
	// While the SDK decodes an event, it takes about this many times its size.
	eventCopies = 3
)

// Even an idle shard sends an event about every five seconds.
var eventPatience = patience{least: 7500 * time.Millisecond, pause: 5 * time.Second}

// A subscriber reads with enhanced fan-out. Kinesis ends each subscription
// after five minutes, and the next goes on from where that one was.
type subscriber struct {
	cursor
	stream       *kinesis.SubscribeToShardEventStream
	gate         *eventGate
	watch        *watch
	unread       *time.Timer
	continuation *string
	heard        bool // the current subscription has sent an event
	contested    bool // the latest failure was that someone else has the shard
	next         time.Time
	subscribed   time.Time // on the service's clock
}

func (s *subscriber) Close() {
	if s.unread != nil {
		s.unread.Stop()
	}
	if s.stream != nil {
		s.watch.close()
		_ = s.stream.Close() // its error is that of the stream, which has been dealt with
		s.stream = nil
	}
}

func (s *subscriber) Read(ctx context.Context, room consumer.Room) (consumer.Page, error) {
	if s.unread != nil {
		s.unread.Stop()
	}
	defer func() {
		if s.stream != nil && room.PageSize() < connectionBuffer {
			s.unread = time.AfterFunc(unreadLimit, s.watch.close)
		}
	}()
	for {
		s.checkRetention(ctx)
		allowed := &allowance.Allowance{Room: room}
		event, err := s.receive(ctx, allowed)
		if event != nil {
			// Two groups with one consumer take the shard from each other every few seconds.
			if !s.contested || time.Since(s.next) > throttlePatience {
				s.outage, s.contested = outage{}, false
			}
			return s.accept(ctx, event, allowed)
		}
		s.Close()
		if ctx.Err() != nil {
			return consumer.Page{}, ctx.Err()
		}
		if s.noteDropped(err) {
			continue
		}
		// A connection that worked and then ended, however, is simply made again.
		if err == nil && !s.heard {
			err = errors.New("the fan-out subscription ended without an event")
		} else if s.heard && code(err) == "" {
			continue
		}
		if err := s.backOff(err); err != nil {
			return consumer.Page{}, err
		}
		if err := room.Reserve(ctx, 0); err != nil {
			return consumer.Page{}, err
		}
	}
}

// backOff puts the next subscription off after a failure, and returns the error if it is to be reported.
func (s *subscriber) backOff(failure error) error {
	delay, err := s.outage.ride(failure)
	s.contested = code(failure) == inUse
	if code(failure) == notFound {
		s.source.forgetConsumer()
	}
	s.next = time.Now().Add(max(min(delay, 2*subscribeEvery), time.Until(s.next)))
	return err
}

// receive returns nil when the subscription is over.
func (s *subscriber) receive(ctx context.Context, allowed *allowance.Allowance) (*types.SubscribeToShardEvent, error) {
	if s.stream == nil {
		if err := s.subscribe(ctx, allowed); err != nil {
			return nil, err
		}
	}
	for {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case size := <-s.gate.large:
			if err := allowed.Cover(ctx, eventCopies*size, roomPatience); err != nil {
				return nil, err
			}
			s.gate.admitted <- struct{}{}
		case message, open := <-s.stream.Events():
			if !open {
				return nil, s.source.explain(s.watch.blame(s.stream.Err()))
			}
			if event, ok := message.(*types.SubscribeToShardEventStreamMemberSubscribeToShardEvent); ok {
				s.heard = true
				return &event.Value, nil
			}
		}
	}
}

func (s *subscriber) subscribe(ctx context.Context, allowed *allowance.Allowance) error {
	s.heard = false
	if !pace.Sleep(ctx, time.Until(s.next)) {
		return ctx.Err()
	}
	// Wait until there would be room for an event, but hold none while waiting for one,
	// unless it is known to be coming.
	if err := allowed.Reserve(ctx, max(allowed.Room.PageSize(), s.dropped)); err != nil {
		return err
	}
	if s.dropped == 0 {
		if err := allowed.Reserve(ctx, 0); err != nil {
			return err
		}
	}
	consumerARN, err := s.source.findConsumer(ctx)
	if err != nil {
		return err
	}
	if s.stranded || s.agedOut(s.at.Known()) {
		s.continuation = nil
	}
	start := s.start()
	if s.continuation != nil {
		start = types.StartingPosition{Type: types.ShardIteratorTypeAtSequenceNumber, SequenceNumber: s.continuation}
		s.fromOldest = false
	}
	s.next = time.Now().Add(subscribeEvery)
	s.watch = s.source.link.watch(ctx, s.outage.extend(eventPatience))
	s.gate = newEventGate(s.watch.ctx.Done())
	in := &kinesis.SubscribeToShardInput{ConsumerARN: &consumerARN, ShardId: &s.shard, StartingPosition: &start}
	out, err := callWatched(s.source, s.watch, s.source.client.SubscribeToShard, in, once, s.gate.install)
	if err == nil && out.GetStream() == nil {
		err = fmt.Errorf("stream %q: the reply to SubscribeToShard has no events", s.source.cfg.Stream)
	}
	if err != nil {
		s.watch.close()
		return err
	}
	s.subscribed, _ = s.source.setClock(out.ResultMetadata)
	s.stream, s.next = out.GetStream(), time.Now().Add(resubscribeAfter)
	return nil
}

func (s *subscriber) accept(ctx context.Context, event *types.SubscribeToShardEvent, allowed *allowance.Allowance) (consumer.Page, error) {
	records, lag := recordsOf(event.Records), lagOf(event.MillisBehindLatest)
	end := aws.ToString(event.ContinuationSequenceNumber) == ""
	if end && len(event.ChildShards) == 0 {
		if err := s.confirmEnd(ctx); err != nil {
			s.Close()
			return consumer.Page{}, err
		}
	}
	count, memory := s.measure(records)
	if s.noteDropped(allowed.Cover(ctx, memory, roomPatience)) {
		s.Close()
		return consumer.Page{Lag: lag}, ctx.Err()
	}
	// The event may have lain in the connection for as long as a subscription lasts.
	page := s.page(records, count, lag, s.subscribed)
	s.continuation, page.End = event.ContinuationSequenceNumber, end
	if end {
		page.Children = childrenOf(s.shard, event.ChildShards)
	} else if s.stranded {
		s.Close()
	}
	return page, nil
}
