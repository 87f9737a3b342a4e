package consumer_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/refresher"
)

func TestContextOfOpenShardLastsAsLongAsTheHold(t *testing.T) {
	withRig(t, []string{"x"}, func(r *rig) {
		contexts := make(chan context.Context, 2)
		a := r.start("a", func(cfg *consumer.Config) {
			cfg.OpenShard = func(ctx context.Context, shard *consumer.Shard) (consumer.ShardHandler, error) {
				contexts <- ctx
				if len(contexts) == 1 {
					return nil, errDown
				}
				return &flusher{shard: shard, note: func(string) { check.OK(r, ctx.Err()) }}, nil
			}
		})
		time.Sleep(time.Hour)
		failed, opened := <-contexts, <-contexts
		check.Is(r, context.Cause(failed), errDown)
		check.OK(r, opened.Err())
		check.OK(r, a.stop())
		check.Is(r, opened.Err(), context.Canceled)
	})
}

func TestBufferIsNoProblemUntilItHasBeenKeptForAnHour(t *testing.T) {
	withRig(t, []string{"x"}, func(r *rig) {
		collect, got := batches()
		w := r.start("a", manual, collect)
		r.put(5, "x")
		time.Sleep(59 * time.Minute)
		check.Equal(r, "problems", w.Health(), nil)
		time.Sleep(2 * time.Minute)
		check.Equal(r, "named", w.reports("record not acknowledged"), true)
		for len(got) > 0 {
			batch := <-got
			check.OK(r, batch.Shard.Ack(batch.Records...))
		}
		time.Sleep(d)
		check.Equal(r, "problems", w.Health(), nil)
	})
}

func TestLongCallCanEndWhenAskedAndReportItsOwnProblem(t *testing.T) {
	withRig(t, []string{"x"}, func(r *rig) {
		r.put(10, "x")
		a := r.start("a", batching(10, 0, time.Second), handler(func(_ context.Context, batch consumer.Batch) error {
			batch.Shard.Report("waiting for the warehouse", errDown)
			<-batch.Shard.Asked()
			return errors.Join(batch.Shard.Ack(batch.Records[:4]...), errDown)
		}))
		time.Sleep(2 * d)
		check.Equal(r, "status", r.status().Leases[0].Detail, "waiting for the warehouse: the database is down")
		check.OK(r, a.stop())
		check.Equal(r, "problems", a.Health(), nil)
		r.start("b")
		check.Equal(r, "b's records", r.positions("b", "x"), span(5, 10))
	})
}

// An abandoner can never flush its buffer.
type abandoner struct{ flusher }

func (*abandoner) Close(context.Context, consumer.Reason) error { return consumer.Permanent(errDown) }

func TestHandoffDoesNotWaitForAcknowledgementsThatCloseAbandons(t *testing.T) {
	withRig(t, []string{"x"}, func(r *rig) {
		r.put(3, "x")
		a := r.start("a", manual, func(cfg *consumer.Config) {
			cfg.OpenShard = func(context.Context, *consumer.Shard) (consumer.ShardHandler, error) { return &abandoner{}, nil }
		})
		check.OK(r, a.stop())
		r.start("b")
		check.Equal(r, "b's records", r.positions("b", "x"), span(1, 3))
	})
}

func TestShardsMadeForATest(t *testing.T) {
	ctx, first, second := t.Context(), consumer.Record{Position: "1"}, consumer.Record{Position: "2"}
	literal := &consumer.Shard{Stream: "s", ID: "x"}
	literal.Report("what", errDown)
	check.OK(t, errors.Join(literal.Ack(first), literal.Prepare(ctx, first, nil), literal.Checkpoint(ctx, first), literal.Commit(ctx, second, nil)))
	check.Equal(t, "it has nothing", literal.Fence() == 0 && literal.Pending() == nil && !pace.Closed(literal.Asked()), true)

	hold := &consumer.TestHold{Fence: 7}
	shard := hold.Shard("s", "x")
	asked := shard.Asked()
	hold.Ask()
	hold.Ask()
	check.Equal(t, "fence and asked", shard.Fence() == 7 && pace.Closed(asked), true)
	check.OK(t, shard.Ack(second, first))
	check.Equal(t, "acknowledged", hold.Acked(), []consumer.Record{second, first})
	shard.Report("what", errDown)
	check.Is(t, hold.Problem("what"), errDown)

	check.OK(t, shard.Prepare(ctx, second, []byte("state")))
	check.OK(t, shard.Checkpoint(ctx, first))
	check.Equal(t, "pending", shard.Pending(), &refresher.Pending{Position: "2", State: []byte("state")})
	hold.Err = errDown
	check.Is(t, shard.Commit(ctx, second, nil), errDown)
	hold.Err = nil
	check.OK(t, shard.Commit(ctx, second, nil))
	check.Equal(t, "it has reached what was pending", hold.Checkpointed().Position == "2" && shard.Pending() == nil, true)
}
