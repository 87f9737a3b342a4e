package consumer_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/refresher"
)

func atOnce(calls int) func(*consumer.Config) {
	return func(cfg *consumer.Config) { cfg.Concurrency = calls }
}

// putKeyed gives shard "x" records whose keys are their positions modulo keys.
func (r *rig) putKeyed(records, keys int) {
	for position := 1; position <= records; position++ {
		r.source.Put("x", strconv.Itoa(position%keys), nil)
	}
}

// checkKeys checks that shard "x" was handled once, with each key of putKeyed in order.
func (r *rig) checkKeys(records, keys int) {
	r.Helper()
	positions, latest := r.positions("", "x"), map[int]int{}
	for _, position := range positions {
		if position <= latest[position%keys] {
			r.Fatalf("record %d came after %d", position, latest[position%keys])
		}
		latest[position%keys] = position
	}
	check.Equal(r, "records", len(positions), records)
}

func failingKey(key string) func(*consumer.Shard, consumer.Record) error {
	return func(_ *consumer.Shard, record consumer.Record) error {
		if record.Key == key {
			return errPoison
		}
		return nil
	}
}

// inBatches gives the worker a batch handler that fails if handle does on any record.
func inBatches(handle func(*consumer.Shard, consumer.Record) error) func(*consumer.Config) {
	return handler(func(_ context.Context, batch consumer.Batch) error {
		for _, record := range batch.Records {
			if err := handle(batch.Shard, record); err != nil {
				return err
			}
		}
		return nil
	})
}

type handlerKind = func(func(*consumer.Shard, consumer.Record) error) func(*consumer.Config)

var bothKinds = []handlerKind{eachRecord, inBatches}

func TestKeysRunAtOnceAndEachInOrder(t *testing.T) {
	for _, kind := range bothKinds {
		for _, keys := range []int{32, 4000} {
			withRig(t, []string{"x"}, func(r *rig) {
				var mu sync.Mutex
				busy, most := map[string]bool{}, 0
				r.putKeyed(4000, keys)
				r.start("a", atOnce(16), kind(func(_ *consumer.Shard, record consumer.Record) error {
					mu.Lock()
					if busy[record.Key] {
						r.Errorf("key %s is in two calls", record.Key)
					}
					busy[record.Key] = true
					most = max(most, len(busy))
					mu.Unlock()
					time.Sleep(100 * time.Millisecond)
					mu.Lock()
					defer mu.Unlock()
					delete(busy, record.Key)
					return nil
				}))
				r.await(4000, 27*time.Second) // the ideal is 25 s
				r.checkKeys(4000, keys)
				check.Equal(r, "calls at once", most, 16)
			})
		}
	}
}

func TestRecordsWithoutAKeyHaveNoOrder(t *testing.T) {
	withRig(t, []string{"x"}, func(r *rig) {
		r.put(50, "x")
		r.start("a", atOnce(50), perRecord(time.Minute))
		r.await(50, time.Minute)
	})
}

func TestDeployRepeatsNothingWhileAKeyIsStuck(t *testing.T) {
	for _, kind := range bothKinds {
		withRig(t, []string{"x"}, func(r *rig) {
			r.putKeyed(1000, 10)
			for i := range 3 {
				w := r.start(strconv.Itoa(i), atOnce(8), kind(failingKey("3")))
				r.await(900*(i+1), d)
				check.Equal(r, "named", w.reports("poison"), true)
				check.OK(r, w.stop())
				check.Equal(r, "checkpoint", r.stored("x").Checkpoint.Position, "2")
				r.putKeyed(1000, 10)
			}
			w := r.start("in strict order")
			r.checkKeys(4000, 10)
			check.OK(r, w.stop())
			check.Equal(r, "what is stored", r.stored("x").Checkpoint.Position+r.stored("x").Done, "4000")
		})
	}
}

func TestCrashRepeatsLittleWhileAKeyIsStuck(t *testing.T) {
	withRig(t, []string{"x"}, func(r *rig) {
		r.putKeyed(1000, 10)
		a := r.start("a", atOnce(8), eachRecord(failingKey("3")))
		time.Sleep(2 * d)
		a.crash()
		r.start("b")
		time.Sleep(2 * d)
		r.checkKeys(1000, 10)
	})
}

func TestHandoffThatTimesOutOnAHungKeyKeepsWhatTheOthersDid(t *testing.T) {
	withRig(t, []string{"x"}, func(r *rig) {
		r.putKeyed(100, 10)
		a := r.start("a", atOnce(8), func(cfg *consumer.Config) {
			cfg.CheckpointEvery = time.Hour
			cfg.RecordHandler = func(ctx context.Context, _ *consumer.Shard, record consumer.Record) error {
				if record.Key == "3" {
					<-ctx.Done()
				}
				time.Sleep(time.Second)
				return ctx.Err()
			}
		})
		time.Sleep(3 * time.Second)
		check.Contains(r, a.stop().Error(), "s/x", "did not return")
		r.start("b")
		time.Sleep(time.Second)
		r.checkKeys(100, 10)
	})
}

func TestNoMoreIsStartedThanAHandoffCanStore(t *testing.T) {
	for _, kind := range bothKinds {
		withRig(t, []string{"x"}, func(r *rig) {
			r.putKeyed(20_000, 2)
			a := r.start("a", atOnce(4), kind(failingKey("1")))
			time.Sleep(time.Minute)
			if handled := len(r.deliveries()); handled < 6000 || handled > 7000 {
				r.Fatalf("%d records of the good key were handled", handled)
			}
			check.Equal(r, "named", a.reports("the other keys wait too"), true)
			check.OK(r, a.stop())
			r.start("b", atOnce(4))
			r.checkKeys(20_000, 2)
		})
	}
}

func TestKeysThatFailSlowlyLeaveRoomForTheOthers(t *testing.T) {
	withRig(t, []string{"x"}, func(r *rig) {
		r.putKeyed(40, 40)
		r.start("a", atOnce(4), eachRecord(func(_ *consumer.Shard, record consumer.Record) error {
			if record.Key == "good" {
				return nil
			}
			time.Sleep(30 * time.Second)
			return errDown
		}))
		time.Sleep(10 * time.Minute)
		r.source.Put("x", "good", nil)
		r.await(1, time.Second)
	})
}

func TestThousandCallsAtOnceWithSomeFailing(t *testing.T) {
	withRig(t, []string{"x"}, func(r *rig) {
		r.putKeyed(20_000, 5000)
		r.start("a", atOnce(1000), eachRecord(func(*consumer.Shard, consumer.Record) error {
			time.Sleep(100 * time.Millisecond)
			if rand.N(100) == 0 {
				return errDown
			}
			return nil
		}))
		r.await(19_500, 2*time.Second)
		r.await(20_000, time.Minute)
		r.checkKeys(20_000, 5000)
	})
}

func TestChildWaitsForItsParentsStuckKey(t *testing.T) {
	withRig(t, []string{"x"}, func(r *rig) {
		var mended atomic.Bool
		r.putKeyed(20, 4)
		r.source.AddShard("child", "x")
		r.put(1, "child")
		r.start("a", atOnce(4), eachRecord(func(shard *consumer.Shard, record consumer.Record) error {
			if mended.Load() {
				return nil
			}
			return failingKey("3")(shard, record)
		}))
		time.Sleep(time.Minute)
		check.Equal(r, "records", len(r.deliveries()), 15)
		mended.Store(true)
		r.await(21, d)
		check.Equal(r, "the last", r.deliveries()[20].shard, "child")
	})
}

func TestWhatCoversEarlierRecordsIsRefusedAndCostsNoRecord(t *testing.T) {
	withRig(t, []string{"x"}, func(r *rig) {
		var letters deadLetters
		r.put(1, "x")
		w := r.start("a", atOnce(2), letters.collect, eachRecord(func(shard *consumer.Shard, record consumer.Record) error {
			ctx := context.Background()
			errs := []error{shard.Checkpoint(ctx, record), shard.Prepare(ctx, record, nil), shard.Commit(ctx, record, r.store.Swap)}
			if slices.Contains(errs, nil) {
				r.Errorf("the errors are %v", errs)
			}
			return errs[0]
		}))
		time.Sleep(time.Minute)
		check.Is(r, w.Health()[0].Err, refresher.ErrInvalid, "Concurrency")
		check.Equal(r, "dead letters", letters.get(), nil)
	})
}

func TestKeyThatPausesItsBatchComesToHoldUpOnlyItself(t *testing.T) {
	withRig(t, []string{"x"}, func(r *rig) {
		r.putKeyed(1000, 100)
		r.start("a", atOnce(4), inBatches(func(_ *consumer.Shard, record consumer.Record) error {
			if record.Key == "77" {
				return consumer.RetryAfter(errDown, time.Second)
			}
			return nil
		}))
		r.await(990, d)
	})
}

func TestUploadsAreNoSlowerForConcurrency(t *testing.T) {
	for _, concurrency := range []int{1, 4, 16} {
		withRig(t, []string{"x"}, func(r *rig) {
			random := rand.New(rand.NewPCG(1, 0))
			for range 100_000 {
				r.source.Put("x", strconv.Itoa(random.IntN(200)), nil)
			}
			r.start("a", atOnce(concurrency), taking(func(int) time.Duration { return 2 * time.Second }))
			r.await(100_000, 24*time.Second)
		})
	}
}
