package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/refresher"
)

// deadLetters notes the positions of the records that are given up.
type deadLetters struct{ sizes }

func (l *deadLetters) collect(cfg *consumer.Config) {
	cfg.DeadLetter = func(_ context.Context, _ *consumer.Shard, record consumer.Record, _ error) error {
		l.note(number(record))
		return nil
	}
}

var errPoison = errors.New("poison")

// poisoned returns a batch handler that fails with err on the records of shard "x" at these positions.
func poisoned(err error, positions ...int) func(*consumer.Config) {
	return handler(func(_ context.Context, batch consumer.Batch) error {
		for _, record := range batch.Records {
			if batch.Shard.ID == "x" && slices.Contains(positions, number(record)) {
				return err
			}
		}
		return nil
	})
}

// failingFor returns a batch handler that fails with err for a while from now.
func failingFor(outage time.Duration, err error) func(*consumer.Config) {
	end := time.Now().Add(outage)
	return handler(func(context.Context, consumer.Batch) error {
		if time.Now().Before(end) {
			return err
		}
		return nil
	})
}

func TestOutageCostsOneRecordInFortySecondsAndNoneWithRetryAfter(t *testing.T) {
	for err, most := range map[error]int{errDown: 8, consumer.RetryAfter(errDown, time.Second): 0, consumer.RetryAfter(errDown, 0): 0} {
		for _, shards := range []int{1, 10} {
			for _, concurrency := range []int{1, 16} {
				withRig(t, names(shards), func(r *rig) {
					var letters deadLetters
					r.put(200/shards, names(shards)...)
					w := r.start("a", letters.collect, atOnce(concurrency), failingFor(5*time.Minute, err))
					time.Sleep(4 * time.Minute)
					check.Equal(r, "named", w.reports(errDown.Error()), true)
					time.Sleep(2 * time.Minute)
					if lost := len(letters.get()); lost > most || lost < most-1 {
						r.Fatalf("%d dead letters from %d shards", lost, shards)
					}
					check.Equal(r, "records", len(r.deliveries())+len(letters.get()), 200)
					check.Equal(r, "problems", w.Health(), nil)
				})
			}
		}
	}
}

func TestRunOfBadRecordsGetsThroughSlowlyAloneAndQuicklyBesideAWorkingShard(t *testing.T) {
	for traffic, want := range map[int][]int{0: {3}, 1: span(3, 7)} {
		withRig(t, []string{"x", "other"}, func(r *rig) {
			var letters deadLetters
			r.put(10, "x")
			r.start("a", letters.collect, poisoned(errPoison, span(3, 7)...))
			for range 40 {
				r.put(traffic, "other")
				time.Sleep(time.Second)
			}
			check.Equal(r, "dead letters", letters.get(), want)
			time.Sleep(3 * time.Minute)
			check.Equal(r, "records", r.positions("", "x"), []int{1, 2, 8, 9, 10})
		})
	}
}

func TestScatteredBadRecordsDoNotWaitForEachOther(t *testing.T) {
	withRig(t, []string{"x"}, func(r *rig) {
		var letters deadLetters
		r.put(5000, "x")
		r.start("a", letters.collect, poisoned(errPoison, 1000, 2000, 3000))
		r.await(4997, 30*time.Second)
		check.Equal(r, "dead letters", letters.get(), []int{1000, 2000, 3000})
	})
}

func TestPermanentErrorIsDeadLetteredAtOnceAndNeverSkipped(t *testing.T) {
	bad := []int{1, 2, 500, 501, 999}
	permanent := poisoned(fmt.Errorf("wrapped: %w", consumer.Permanent(errPoison)), bad...)
	for _, concurrency := range []int{1, 8} {
		withRig(t, []string{"x"}, func(r *rig) {
			var letters deadLetters
			r.put(1000, "x")
			r.start("a", letters.collect, permanent, atOnce(concurrency))
			check.Equal(r, "dead letters", slices.Sorted(slices.Values(letters.get())), bad)
			check.Equal(r, "records", len(r.deliveries()), 995)
		})
	}
	withRig(t, []string{"x"}, func(r *rig) {
		r.put(10, "x")
		w := r.start("a", permanent)
		time.Sleep(time.Hour)
		check.Equal(r, "records without DeadLetter", r.positions("", "x"), nil)
		check.Equal(r, "named", w.reports("poison"), true)
	})
	check.OK(t, consumer.Permanent(nil))
}

func TestRecordThatDeadLetterRefusesGoesBackToTheHandler(t *testing.T) {
	for _, err := range []error{errDown, consumer.Permanent(errDown)} {
		withRig(t, []string{"x"}, func(r *rig) {
			r.put(5, "x")
			w := r.start("a", failingFor(time.Minute, err), func(cfg *consumer.Config) {
				cfg.DeadLetter = func(context.Context, *consumer.Shard, consumer.Record, error) error {
					return errors.New("queue is full")
				}
			})
			time.Sleep(time.Minute / 2)
			check.Equal(r, "named", w.reports("queue is full"), true)
			time.Sleep(time.Minute)
			check.Equal(r, "records", r.positions("", "x"), span(1, 5))
		})
	}
}

func TestOnlyACommitsOwnWritesCountAgainstARecord(t *testing.T) {
	for failure, counts := range map[error]bool{
		refresher.ErrThrottled: false, faulty.ErrInjected: false, context.DeadlineExceeded: false, refresher.ErrConflict: false,
		refresher.ErrRejected: true,
	} {
		withRig(t, []string{"x"}, func(r *rig) {
			var letters deadLetters
			end := time.Now().Add(time.Minute)
			r.put(50, "x")
			r.start("a", letters.collect, handler(func(ctx context.Context, batch consumer.Batch) error {
				err := batch.Shard.Commit(ctx, batch.Records[len(batch.Records)-1], func(ctx context.Context, space refresher.Space, old, next refresher.Lease) error {
					if time.Now().Before(end) {
						return failure
					}
					return r.store.Swap(ctx, space, old, next)
				})
				if err != nil {
					return errors.New("an error that hides its cause")
				}
				return nil
			}))
			time.Sleep(2 * time.Minute)
			check.Equal(r, "there are dead letters after "+failure.Error(), len(letters.get()) > 0, counts)
			check.Equal(r, "checkpoint", r.stored("x").Checkpoint.Position, "50")
		})
	}
}

func TestRetryAfterWaitsThatLongAndAHandoffDoesNot(t *testing.T) {
	withRig(t, []string{"x"}, func(r *rig) {
		var calls atomic.Int32
		r.put(3, "x")
		a := r.start("a", eachRecord(func(_ *consumer.Shard, record consumer.Record) error {
			if number(record) == 1 {
				return nil
			}
			calls.Add(1)
			return consumer.RetryAfter(nil, 10*time.Minute)
		}))
		time.Sleep(25 * time.Minute)
		check.Equal(r, "calls", calls.Load(), 3)
		check.Equal(r, "named", a.reports("handler asked to wait"), true)
		stopping := time.Now()
		check.OK(r, a.stop())
		check.Equal(r, "stopped at once", time.Since(stopping) < time.Second, true)
		r.start("b")
		check.Equal(r, "records", r.positions("", "x"), span(1, 3))
	})
}

func TestShortPauseIsNoProblem(t *testing.T) {
	withRig(t, []string{"x"}, func(r *rig) {
		r.put(1, "x")
		w := r.start("a", failingFor(5*time.Second, consumer.RetryAfter(nil, time.Second)))
		time.Sleep(3 * time.Second)
		check.Equal(r, "problems", w.Health(), nil)
	})
}

func TestBatchThatFailedInAnOutageIsNotLeftInFragments(t *testing.T) {
	withRig(t, []string{"x"}, func(r *rig) {
		var calls sizes
		end := time.Now().Add(time.Minute)
		r.put(1000, "x")
		r.start("a", batching(1000, 0, time.Minute), handler(func(_ context.Context, batch consumer.Batch) error {
			if time.Now().Before(end) {
				return errDown
			}
			calls.note(len(batch.Records))
			return nil
		}))
		r.await(1000, 2*time.Minute)
		check.Equal(r, "batches", calls.get(), []int{1, 999})
	})
}

// ackAllButTheFirst fails on every batch with record 1, once it has acknowledged the others.
func ackAllButTheFirst(calls *sizes) func(*consumer.Config) {
	return handler(func(_ context.Context, batch consumer.Batch) error {
		calls.note(len(batch.Records))
		return errors.Join(batch.Shard.Ack(batch.Records[1:]...), errPoison)
	})
}

func TestAcknowledgedRecordsOfAFailedCallDoNotComeAgain(t *testing.T) {
	withRig(t, []string{"x"}, func(r *rig) {
		var calls sizes
		r.put(10, "x")
		a := r.start("a", ackAllButTheFirst(&calls), batching(10, 0, time.Second))
		time.Sleep(time.Second)
		check.Equal(r, "the first calls", calls.get()[:3], []int{10, 1, 1})
		check.OK(r, a.stop())
		r.put(1, "x")
		r.start("b")
		check.Equal(r, "b's records", r.positions("b", "x"), []int{1, 11})
	})
}

func TestAckWithAForeignRecordMarksNone(t *testing.T) {
	withRig(t, []string{"x"}, func(r *rig) {
		collect, got := batches()
		r.put(3, "x")
		a := r.start("a", manual, collect)
		batch := <-got
		check.Is(r, batch.Shard.Ack(append(batch.Records, consumer.Record{Position: "9"})...), refresher.ErrInvalid, "record 9")
		check.OK(r, batch.Shard.Ack(batch.Records...))
		check.OK(r, a.stop())
		check.Equal(r, "checkpoint", r.stored("x").Checkpoint.Position, "3")
	})
}

func TestBriefRecoveryInAnOutageCondemnsNoWaitingRecord(t *testing.T) {
	for shards, concurrency := range map[int]int{1: 16, 50: 1} {
		withRig(t, names(shards), func(r *rig) {
			var letters deadLetters
			began := time.Now()
			r.put(200/shards, names(shards)...)
			r.start("a", letters.collect, atOnce(concurrency), eachRecord(func(*consumer.Shard, consumer.Record) error {
				if since := time.Since(began); since > 2*time.Minute || since > time.Minute && since < 61*time.Second {
					return nil
				}
				return errDown
			}))
			time.Sleep(3 * time.Minute)
			if lost := len(letters.get()); lost > 5 {
				r.Fatalf("%d dead letters from %d shards", lost, shards)
			}
		})
	}
}
