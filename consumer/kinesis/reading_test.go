package kinesis_test

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	awskinesis "github.com/aws/aws-sdk-go-v2/service/kinesis"
	"go.uber.org/goleak"
	"go.uber.org/zap"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/consumer/kinesis"
	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/fakekinesis"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/refresher"
	"github.com/shardlease/shardlease/refresher/memory"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A rig runs whole consumers on fake time, against a stream that keeps Kinesis's rules.
type rig struct {
	*testing.T
	*fakekinesis.Stream
	store  refresher.Store
	source kinesis.Config
	cfg    consumer.Config
	puts   int
	// client, unless nil, replaces one that reaches the stream directly.
	client *awskinesis.Client
	// forget keeps no record, for tests that read many megabytes.
	forget bool

	mu      sync.Mutex
	handled []string
	losses  []string
}

type worker struct {
	*consumer.Consumer
	store *faulty.Store
	done  chan struct{}
	stop  func() error
}

func polling(t *testing.T, shards int, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		test(&rig{T: t, Stream: fakekinesis.New(shards), store: &memory.Store{}, source: kinesis.Config{Stream: fakekinesis.Name}})
	})
}

// fanningOut starts with a registered consumer, because a worker notices a new one after a random delay.
func fanningOut(t *testing.T, shards int, test func(*rig)) {
	polling(t, shards, func(r *rig) {
		r.Register()
		r.source.FanOut = "c"
		test(r)
	})
}

func bothWays(t *testing.T, shards int, test func(*rig)) {
	t.Run("polling", func(t *testing.T) { polling(t, shards, test) })
	t.Run("fan-out", func(t *testing.T) { fanningOut(t, shards, test) })
}

// forDays makes a day of fake time cheap.
func (r *rig) forDays() {
	r.source.PollEvery, r.cfg.CheckpointEvery, r.cfg.LeaseDuration = time.Minute, time.Minute, 5*time.Minute
}

// start starts a worker. The rig's handler, if any, runs before a batch is noted.
func (r *rig) start() *worker {
	w, cfg := &worker{store: &faulty.Store{Inner: r.store}, done: make(chan struct{})}, r.cfg
	client := cmp.Or(r.client, r.Client())
	cfg.Store, cfg.Source, cfg.Logger, cfg.WorkerID = w.store, kinesis.New(client, r.source), cmp.Or(cfg.Logger, zap.NewNop()), fmt.Sprintf("%p", w)
	before, forget := cfg.Handler, r.forget
	cfg.Handler = func(ctx context.Context, batch consumer.Batch) error {
		if before != nil {
			if err := before(ctx, batch); err != nil {
				return err
			}
		}
		if forget {
			return nil
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		for _, record := range batch.Records {
			r.handled = append(r.handled, string(record.Data))
		}
		return nil
	}
	cfg.DataLost = func(_, shard string, cause error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.losses = append(r.losses, shard+": "+cause.Error())
	}
	var err error
	w.Consumer, err = consumer.New(cfg)
	check.OK(r, err)
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer close(w.done)
		err = w.Run(ctx)
	}()
	w.stop = func() error {
		cancel()
		<-w.done
		return err
	}
	r.Cleanup(func() { _ = w.stop() })
	return w
}

func (w *worker) crash() {
	w.store.Dead.Store(true)
	_ = w.stop()
}

// put writes the next n numbers.
func (r *rig) put(shard string, n int) {
	for range n {
		r.puts++
		r.Put(shard, []byte(strconv.Itoa(r.puts)))
	}
}

func numbers(first, last int) (all []string) {
	for n := first; n <= last; n++ {
		all = append(all, strconv.Itoa(n))
	}
	return all
}

// expect waits, and checks what has been handled since the last call.
func (r *rig) expect(wait time.Duration, want []string) {
	r.Helper()
	time.Sleep(wait)
	r.mu.Lock()
	defer r.mu.Unlock()
	check.Equal(r, "records", r.handled, want)
	r.handled = nil
}

func (r *rig) count() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.handled)
}

func (r *rig) lost() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Join(r.losses, "\n")
}

func (r *rig) rows() (keys []string) {
	status, err := coordinator.ReadStatus(r.Context(), r.store, "")
	check.OK(r, err)
	for _, lease := range status.Leases {
		keys = append(keys, lease.Key+" "+lease.State)
	}
	return keys
}

func failing(operation, code string) fakekinesis.Fault {
	return func(called string, _ fakekinesis.Request) string {
		if called == operation {
			return code
		}
		return ""
	}
}

func TestHandoffsAndReshardsRepeatNothing(t *testing.T) {
	bothWays(t, 2, func(r *rig) {
		r.source.Stream = fakekinesis.ARN
		r.put("0", 1200)
		a := r.start()
		r.expect(10*time.Second, numbers(1, 1200))
		r.source.Stream = fakekinesis.Name
		r.start()
		time.Sleep(10 * time.Second)
		r.put("1", 3)
		check.OK(r, a.stop())
		r.AddShard("2", "0", "1")
		r.put("2", 3)
		r.expect(15*time.Second, numbers(1201, 1206))
		check.Equal(r, "rows", r.rows(), []string{"s/0 finished", "s/1 finished", "s/2 held"})
		check.Equal(r, "losses", r.lost(), "")
	})
}

func TestPollingIsQuickWhenBehindFrugalWhenIdleAndWithinTheLimit(t *testing.T) {
	polling(t, 1, func(r *rig) {
		r.start()
		time.Sleep(2100 * time.Millisecond)
		r.put("0", 40_000)
		r.expect(1500*time.Millisecond, numbers(1, 40_000))
		calls := func(during func()) int {
			before := r.Calls("GetRecords")
			during()
			return r.Calls("GetRecords") - before
		}
		time.Sleep(time.Second)
		check.Equal(r, "calls in ten busy seconds", calls(func() {
			for range 100 {
				r.put("0", 1)
				time.Sleep(100 * time.Millisecond)
			}
		}), 20)
		time.Sleep(time.Minute)
		check.Equal(r, "calls in an idle minute", calls(func() { time.Sleep(time.Minute) }), 60)
		check.Equal(r, "throttled calls", r.Calls("ProvisionedThroughputExceededException"), 0)
	})
}

func TestExpiredIteratorLeavesNoGapAndNoReplay(t *testing.T) {
	polling(t, 1, func(r *rig) {
		var expire atomic.Bool
		r.SetFault(func(operation string, _ fakekinesis.Request) string {
			if operation == "GetRecords" && expire.Swap(false) {
				return "ExpiredIteratorException"
			}
			return ""
		})
		r.put("0", 7)
		time.Sleep(time.Second)
		r.cfg.From = consumer.Latest()
		first := r.start()
		time.Sleep(3 * time.Second)
		first.crash()
		r.puts = 0
		r.put("0", 1)
		w := r.start()
		r.expect(15*time.Second, numbers(1, 1))
		for _, upTo := range []int{5000, 5002} {
			expire.Store(true)
			next := r.puts + 1
			r.put("0", upTo-r.puts)
			r.expect(5*time.Second, numbers(next, upTo))
		}
		check.Equal(r, "expiries and problems", []int{r.Calls("ExpiredIteratorException"), len(w.Health())}, []int{2, 0})
	})
}

func TestExpiryBeforeAnyRecord(t *testing.T) {
	polling(t, 1, func(r *rig) {
		r.cfg.From = consumer.Latest()
		r.start()
		time.Sleep(time.Second)
		r.SetFault(failing("GetRecords", "ExpiredIteratorException"))
		r.put("0", 2)
		time.Sleep(time.Minute)
		r.SetFault(nil)
		r.expect(6*time.Second, numbers(1, 2))
	})
}

func TestIdlePastRetentionRaisesNoAlarm(t *testing.T) {
	polling(t, 1, func(r *rig) {
		r.forDays()
		r.put("0", 1)
		w := r.start()
		r.expect(fakekinesis.Retention+2*time.Hour, numbers(1, 1))
		w.crash()
		lease, err := r.store.Get(r.Context(), refresher.Space{Kind: refresher.Leases, Group: "default"}, "s/0")
		check.OK(r, err)
		check.Equal(r, "writes: a take, a checkpoint, and one for every six idle hours", lease.Counter, 6)
		r.start()
		time.Sleep(r.cfg.LeaseDuration + 4*time.Second)
		r.put("0", 1)
		r.expect(time.Minute, numbers(2, 2))
		check.Equal(r, "losses", r.lost(), "")
	})
}

func TestAgedOutCheckpointIsReportedOnceAndReadingGoesOn(t *testing.T) {
	bothWays(t, 1, func(r *rig) {
		r.put("0", 1)
		w := r.start()
		r.expect(10*time.Second, numbers(1, 1))
		check.OK(r, w.stop())
		r.put("0", 1)
		time.Sleep(fakekinesis.Retention + time.Hour)
		r.put("0", 1)
		r.start()
		r.expect(time.Minute, numbers(3, 3))
		check.Equal(r, "reports", strings.Count(r.lost(), "are gone"), 1)

		r.cfg.Group = "new" // starting at the oldest record loses nothing
		r.start()
		r.expect(2*time.Minute, numbers(3, 3)) // it crosses an empty day, beside the other group
		check.Equal(r, "reports", strings.Count(r.lost(), "are gone"), 1)
	})
}

func TestChildOfAnAgedOutParentStartsAndTheGapIsReported(t *testing.T) {
	for _, parentWasRead := range []bool{true, false} {
		polling(t, 1, func(r *rig) {
			w := r.start()
			time.Sleep(time.Second)
			if parentWasRead {
				r.AddShard("1", "0")
				time.Sleep(5 * time.Second)
			}
			check.OK(r, w.stop())
			if !parentWasRead {
				r.put("0", 1)
				r.AddShard("1", "0")
			}
			time.Sleep(fakekinesis.Retention + time.Second)
			r.put("1", 1)
			r.start()
			r.expect(time.Minute, numbers(r.puts, r.puts))
			check.Equal(r, "the parent is reported", strings.Contains(r.lost(), "0: the shard left the stream"), !parentWasRead)
			check.Equal(r, "rows", r.rows(), []string{"s/1 held"})
		})
	}
}

func TestStreamRecreatedUnderARunningConsumerStopsIt(t *testing.T) {
	bothWays(t, 1, func(r *rig) {
		r.put("0", 1)
		w := r.start()
		r.expect(15*time.Second, numbers(1, 1))
		r.Recreate(1)
		time.Sleep(75 * time.Second)
		select {
		case <-w.done:
		default:
			r.Fatal("it is still running")
		}
		check.Is(r, w.stop(), consumer.ErrRecreated, "shardlease reset")
		next := r.start()
		<-next.done
		check.Is(r, next.stop(), consumer.ErrRecreated)
	})
}

func TestResumeInsideAnAggregate(t *testing.T) {
	bothWays(t, 1, func(r *rig) {
		r.cfg.ManualAck = true
		r.cfg.Handler = func(ctx context.Context, batch consumer.Batch) error {
			for _, record := range batch.Records {
				if record.SubSequence == 40 {
					return batch.Shard.Checkpoint(ctx, record)
				}
			}
			return nil
		}
		spoilt := fakekinesis.Aggregate("x")
		spoilt[len(spoilt)-1]++
		r.Put("0", fakekinesis.Aggregate(numbers(0, 99)...))
		r.Put("0", spoilt)
		w := r.start()
		r.expect(10*time.Second, append(numbers(0, 99), string(spoilt)))
		w.crash()
		w = r.start()
		r.expect(15*time.Second, append(numbers(41, 99), string(spoilt)))
		w.crash()

		r.source.KeepAggregates = true
		r.start()
		r.expect(15*time.Second, []string{string(fakekinesis.Aggregate(numbers(0, 99)...)), string(spoilt)})
	})
}

func TestKeepAggregatesCanBeChangedAtAnyCheckpoint(t *testing.T) {
	bothWays(t, 1, func(r *rig) {
		first, second := fakekinesis.Aggregate("a", "b", "c"), fakekinesis.Aggregate("d", "e")
		r.Put("0", first)
		r.cfg.ManualAck, r.cfg.HandoffTimeout = true, time.Second
		r.cfg.Handler = func(ctx context.Context, batch consumer.Batch) error {
			return batch.Shard.Checkpoint(ctx, batch.Records[0])
		}
		w := r.start()
		r.expect(5*time.Second, []string{"a", "b", "c"})
		w.crash()

		r.source.KeepAggregates = true
		for _, want := range [][]string{{string(first)}, nil} {
			w = r.start()
			r.expect(20*time.Second, want)
			check.OK(r, w.stop())
		}

		r.source.KeepAggregates = false
		r.Put("0", second)
		r.start()
		r.expect(10*time.Second, []string{"d", "e"})
	})
}

func TestSilentConnectionIsReplacedButASlowHandlerIsNotSilence(t *testing.T) {
	fanningOut(t, 1, func(r *rig) {
		var slow atomic.Bool
		r.cfg.Handler = func(context.Context, consumer.Batch) error {
			if slow.Swap(false) {
				time.Sleep(2 * time.Minute)
			}
			return nil
		}
		w := r.start()
		slow.Store(true)
		for range 4 {
			r.put("0", 1)
			time.Sleep(10 * time.Second)
		}
		r.expect(2*time.Minute, numbers(1, 4))
		check.Equal(r, "subscriptions", r.Calls("SubscribeToShard"), 1)

		r.Mute()
		r.put("0", 2)
		r.expect(31*time.Second, numbers(5, 6))
		check.Equal(r, "subscriptions", r.Calls("SubscribeToShard"), 2)

		for range 16 {
			r.put("0", 1)
			time.Sleep(time.Minute)
		}
		r.expect(0, numbers(7, 22))
		check.Equal(r, "subscriptions, renewed every five minutes", r.Calls("SubscribeToShard"), 5)
		check.Equal(r, "problems", w.Health(), nil)
	})
}

func TestFanOutConsumerIsRegisteredOnceAndAgainIfDeleted(t *testing.T) {
	fanningOut(t, 1, func(r *rig) {
		r.Deregister()
		for range 3 {
			r.start()
		}
		r.put("0", 1)
		r.expect(15*time.Second, numbers(1, 1))
		r.Deregister()
		r.Mute()
		r.put("0", 1)
		r.expect(time.Minute, numbers(2, 2))
		check.Equal(r, "registrations", r.Registrations(), 2)
	})
}

func TestManyWorkersListSeldomAndAFailedPageRemovesNothing(t *testing.T) {
	polling(t, 2500, func(r *rig) {
		r.source.PollEvery = time.Minute
		for range 100 {
			defer r.start().store.Dead.Store(true) // quicker than a hundred drains
		}
		time.Sleep(12 * time.Second)
		// Each worker probes once. The leader's listings have three pages.
		if calls := r.Calls("ListShards"); calls > 100+3*15 {
			r.Fatalf("%d calls", calls)
		}
		r.SetFault(func(operation string, request fakekinesis.Request) string {
			if operation == "ListShards" && strings.Contains(request.NextToken, `"Next":2000`) {
				return "ExpiredNextTokenException"
			}
			return ""
		})
		time.Sleep(11 * time.Second)
		check.Equal(r, "a page failed", r.Calls("ExpiredNextTokenException") > 0, true)
		check.Equal(r, "held", strings.Count(strings.Join(r.rows(), ""), "held"), 2500)
	})
}

func TestThrottlesAndKMSErrors(t *testing.T) {
	for code, words := range map[string]string{
		"ProvisionedThroughputExceededException": "throttled", "KMSThrottlingException": "throttled",
		"KMSAccessDeniedException": "kms:Decrypt", "KMSDisabledException": "must be enabled",
	} {
		bothWays(t, 1, func(r *rig) {
			operation := "GetRecords"
			if r.source.FanOut != "" {
				if operation = "SubscribeToShardEvent"; code == "ProvisionedThroughputExceededException" {
					return // not an error of fan-out
				}
			}
			w := r.start()
			time.Sleep(10 * time.Second)
			r.SetFault(failing(operation, code))
			r.put("0", 2)
			time.Sleep(8 * time.Second)
			check.Equal(r, code+" is reported at once", len(w.Health()) > 0, words != "throttled")
			time.Sleep(time.Minute)
			check.Contains(r, fmt.Sprint(w.Health()), words)
			if r.Calls(code) > 40 {
				r.Fatalf("%d failed calls in 68 s", r.Calls(code))
			}
			r.SetFault(nil)
			r.expect(12*time.Second, numbers(1, 2))
			check.Equal(r, "problems", w.Health(), nil)
		})
	}
}

func TestThrottleKeepsAnIteratorThatIsCrossingAnEmptyStretch(t *testing.T) {
	polling(t, 1, func(r *rig) {
		time.Sleep(3 * time.Hour)
		r.put("0", 1)
		calls := 0
		r.SetFault(func(operation string, _ fakekinesis.Request) string {
			if calls++; operation == "GetRecords" && calls%5 == 0 {
				return "ProvisionedThroughputExceededException"
			}
			return ""
		})
		r.start()
		r.expect(time.Minute, numbers(1, 1))
	})
}

func TestSmallBudgetStillCatchesUpWithAFullShardOfAggregates(t *testing.T) {
	polling(t, 1, func(r *rig) {
		r.cfg.ReadAhead = 1 << 20
		aggregate := fakekinesis.Aggregate(slices.Repeat([]string{strings.Repeat("x", 40)}, 1000)...)
		const seconds = 4 // of writing at the limit
		for range seconds << 20 / len(aggregate) {
			r.Put("0", aggregate)
		}
		w := r.start()
		time.Sleep(time.Second)
		for range seconds << 20 / len(aggregate) {
			r.Put("0", aggregate)
		}
		time.Sleep((seconds-1)*time.Second + 500*time.Millisecond) // reading is twice as fast, at best
		check.OK(r, w.stop())
		check.Equal(r, "records", r.count(), 2*(seconds<<20/len(aggregate))*1000)
	})
}

func TestLossBeforeTheFirstCheckpointIsReported(t *testing.T) {
	for _, from := range []consumer.Start{{}, consumer.Latest()} {
		polling(t, 1, func(r *rig) {
			r.cfg.From = from
			w := r.start()
			time.Sleep(time.Minute)
			w.crash()
			r.put("0", 5)
			time.Sleep(fakekinesis.Retention + 2*time.Hour)
			r.start()
			r.expect(time.Minute, nil)
			check.Equal(r, "reports", strings.Count(r.lost(), "are gone"), 1)
		})
	}
}

func TestRaisingTheRetentionDuringABacklogRaisesNoAlarm(t *testing.T) {
	polling(t, 2, func(r *rig) {
		r.forDays()
		r.cfg.StallLimit, r.cfg.ReadAhead = 3*fakekinesis.Retention, 1<<20
		r.SetRetention(time.Hour)
		resume := time.Now().Add(2 * time.Hour)
		r.cfg.Handler = func(context.Context, consumer.Batch) error {
			time.Sleep(time.Until(resume))
			return nil
		}
		r.start()
		r.start()
		for range 4 {
			time.Sleep(2 * time.Minute)
			r.put("0", 1)
			r.put("1", 1)
		}
		r.SetRetention(7 * fakekinesis.Retention)
		time.Sleep(time.Until(resume) + 10*time.Minute)
		check.Equal(r, "records and losses", fmt.Sprint(r.count(), r.lost()), "8")
	})
}

func TestShardThatNeverHadARecordIsNotCrossedAgainOnAMove(t *testing.T) {
	polling(t, 1, func(r *rig) {
		r.forDays()
		w := r.start()
		time.Sleep(3 * time.Hour)
		check.OK(r, w.stop())
		r.put("0", 1)
		r.start()
		r.expect(2*time.Second, numbers(1, 1))
	})
}

func TestWorkerWithManyShardsClosesConnectionsThatGoUnread(t *testing.T) {
	fanningOut(t, 20, func(r *rig) {
		var slow atomic.Bool
		r.cfg.Handler = func(context.Context, consumer.Batch) error {
			if slow.Swap(false) {
				time.Sleep(2 * time.Minute)
			}
			return nil
		}
		r.start()
		slow.Store(true)
		for range 6 {
			r.put("0", 1)
			time.Sleep(10 * time.Second)
		}
		r.expect(2*time.Minute, numbers(1, 6))
		check.Equal(r, "subscriptions", r.Calls("SubscribeToShard"), 21)
	})
}

func TestRecordsWithoutAPartitionKeyAreDelivered(t *testing.T) {
	bothWays(t, 1, func(r *rig) {
		r.cfg.Handler = func(_ context.Context, batch consumer.Batch) error {
			check.Equal(r, "key", batch.Records[0].Key, "")
			return nil
		}
		r.OmitKeys()
		r.put("0", 2)
		r.start()
		r.expect(time.Second, numbers(1, 2))
	})
}

func TestTwoGroupsWithOneFanOutConsumerAreReported(t *testing.T) {
	fanningOut(t, 1, func(r *rig) {
		logs := r.watchLog()
		r.start()
		r.cfg.Group = "second"
		r.start()
		time.Sleep(2 * time.Minute)
		check.Contains(r, fmt.Sprint(logs.FilterMessage("cannot read shard").All()), "ResourceInUseException")
	})
}
