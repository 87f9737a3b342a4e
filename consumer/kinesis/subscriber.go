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
	// Even an idle shard sends an event every few seconds.
	silenceLimit = 30 * time.Second
	// For each consumer and shard, Kinesis allows one attempt to subscribe a
	// second, and none within five seconds of one that succeeded.
	subscribeEvery   = time.Second
	resubscribeAfter = 5 * time.Second
	// A connection buffers records outside the budget, so one that has waited this long for room is closed.
	roomPatience = 5 * time.Second
	// So is one that is left unread, if this much for every shard would not fit the budget.
	connectionBuffer = 4 << 20
	// While the SDK decodes an event, it takes about this many times its size.
	eventCopies = 3
)

var errSilent = fmt.Errorf("the fan-out connection was silent for %v", silenceLimit)

// A subscriber reads with enhanced fan-out. Kinesis ends each subscription
// after five minutes, and the next goes on from where that one was.
type subscriber struct {
	cursor
	stream       *kinesis.SubscribeToShardEventStream
	gate         *eventGate
	disconnect   context.CancelCauseFunc
	unread       *time.Timer
	continuation *string
	heard        bool // the current subscription has sent an event
	next         time.Time
	subscribed   time.Time // on the service's clock
}

func (s *subscriber) Close() {
	if s.unread != nil {
		s.unread.Stop()
	}
	if s.stream != nil {
		s.disconnect(nil)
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
			disconnect := s.disconnect
			s.unread = time.AfterFunc(silenceLimit, func() { disconnect(nil) })
		}
	}()
	for {
		s.checkRetention(ctx)
		allowed := &allowance.Allowance{Room: room}
		event, err := s.receive(ctx, allowed)
		if event != nil {
			// Two groups with one consumer take the shard from each other every few seconds.
			if time.Since(s.next) > throttlePatience {
				s.throttled = time.Time{}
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
		delay, err := s.ride(err)
		if code(err) == "ResourceNotFoundException" {
			s.source.consumerARN.Store(nil)
		}
		s.next = time.Now().Add(max(min(delay, 2*subscribeEvery), time.Until(s.next)))
		if err != nil {
			return consumer.Page{}, err
		}
	}
}

// receive returns nil when the subscription is over. Only the time spent here counts as silence.
func (s *subscriber) receive(ctx context.Context, allowed *allowance.Allowance) (*types.SubscribeToShardEvent, error) {
	if s.stream == nil {
		if err := s.subscribe(ctx, allowed); err != nil {
			return nil, err
		}
	}
	silence := time.NewTimer(silenceLimit)
	defer silence.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-silence.C:
			return nil, errSilent
		case size := <-s.gate.large:
			if err := allowed.Cover(ctx, eventCopies*size, roomPatience); err != nil {
				return nil, err
			}
			s.gate.admitted <- struct{}{}
		case message, open := <-s.stream.Events():
			if !open {
				return nil, s.source.explain(s.stream.Err())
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
	if s.source.consumerARN.Load() == nil {
		if err := s.source.register(ctx); err != nil {
			return err
		}
	}
	start := s.start()
	if s.continuation != nil && !s.agedOut(s.at.Known()) {
		start = types.StartingPosition{Type: types.ShardIteratorTypeAtSequenceNumber, SequenceNumber: s.continuation}
	}
	s.next = time.Now().Add(subscribeEvery)
	connection, disconnect := context.WithCancelCause(ctx)
	timeout := time.AfterFunc(silenceLimit, func() { disconnect(errSilent) })
	defer timeout.Stop()
	s.gate = newEventGate(connection.Done())
	out, err := s.source.client.SubscribeToShard(connection, &kinesis.SubscribeToShardInput{
		ConsumerARN: s.source.consumerARN.Load(), ShardId: &s.shard, StartingPosition: &start,
	}, once, func(o *kinesis.Options) { o.Protocol, o.HTTPClient = s.gate, s.source.subscriptions })
	if err != nil {
		disconnect(nil)
		return s.source.explain(err)
	}
	s.subscribed, _ = s.source.setClock(out.ResultMetadata)
	s.stream, s.disconnect, s.next = out.GetStream(), disconnect, time.Now().Add(resubscribeAfter)
	return nil
}

func (s *subscriber) accept(ctx context.Context, event *types.SubscribeToShardEvent, allowed *allowance.Allowance) (consumer.Page, error) {
	records := make([]consumer.Record, len(event.Records))
	for i, r := range event.Records {
		records[i] = consumer.Record{
			Position: aws.ToString(r.SequenceNumber), Key: aws.ToString(r.PartitionKey), Time: aws.ToTime(r.ApproximateArrivalTimestamp), Data: r.Data,
		}
	}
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
		return consumer.Page{Lag: lagOf(event)}, ctx.Err()
	}
	// The event may have lain in the connection for as long as a subscription lasts.
	page := s.page(records, count, lagOf(event), s.subscribed)
	s.continuation, page.End = event.ContinuationSequenceNumber, end
	if end {
		page.Children = childrenOf(s.shard, event.ChildShards)
	}
	return page, nil
}

func lagOf(event *types.SubscribeToShardEvent) time.Duration {
	return time.Duration(aws.ToInt64(event.MillisBehindLatest)) * time.Millisecond
}
