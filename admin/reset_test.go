package admin_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shardlease/shardlease/admin"
	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/consumer/kafka"
	"github.com/shardlease/shardlease/consumer/memory"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/consumers"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/internal/testkit/testkafka"
	"github.com/shardlease/shardlease/refresher"
)

// split has two workers read through a split of shard 0, and returns a time before that.
func (r *rig) split() (before time.Time, workers []*consumers.Worker) {
	workers = append(workers, r.start(), r.start())
	r.put("0", "early")
	before = time.Now()
	r.put("0", "parent")
	r.stream.AddShard("2", "0")
	r.put("2", "child")
	check.Equal(r, "records", r.news(), "early parent child")
	return before, workers
}

func TestResetToBeforeASplit(t *testing.T) {
	withRig(t, func(r *rig) {
		before, workers := r.split()
		fence := r.childFence()
		allow := r.forbidWrites()
		plan := r.plan(admin.Reset{To: consumer.At(before)})
		check.Contains(r, changes(plan), "s/0 SHARD_END>AT_TIMESTAMP, s/1 TRIM_HORIZON>AT_TIMESTAMP, s/2 ")
		check.Equal(r, "records after a dry run", r.news(), "")

		allow()
		began := time.Now()
		check.OK(r, plan.Apply(r.Context()))
		check.Equal(r, "it took at most 2 s of fake time", time.Since(began) <= 2*time.Second, true)
		check.Equal(r, "records", r.news(), "parent child")
		check.Equal(r, "the fence rose", r.childFence() > fence, true)
		check.Equal(r, "workers", r.counts(), "active 1, active 1")
		check.Equal(r, "losses, problems and resets", r.Losses()+workers[0].Problems()+workers[1].Problems()+r.status().Reset, "")
		check.Equal(r, "rows of plans", len(r.rows(refresher.Plans)), 0)
		check.Is(r, plan.Apply(r.Context()), admin.ErrRefused, "make a new plan")
	})
}

func TestResetToLatestSkipsABacklogAcrossASplit(t *testing.T) {
	withRig(t, func(r *rig) {
		w := r.start()
		r.AwaitHeld(2, 1)
		check.OK(r, w.Stop())
		r.put("0", "skipped")
		r.stream.AddShard("2", "0")
		r.put("2", "skipped")
		check.OK(r, r.plan(admin.Reset{To: consumer.Latest()}).Apply(r.Context()))
		r.put("2", "read")
		r.start()
		check.Equal(r, "records", r.news(), "read")
	})
}

func TestShardThatAppearsAfterPlanningIsResetToo(t *testing.T) {
	withRig(t, func(r *rig) {
		r.start()
		r.put("0", "parent")
		plan := r.plan(admin.Reset{})
		r.stream.AddShard("2", "0")
		r.stream.AddShard("3", "2")
		r.put("3", "grandchild")
		r.news()
		check.OK(r, plan.Apply(r.Context()))
		check.Equal(r, "records", r.news(), "parent grandchild")
	})
}

func TestResetOfOneShardRepeatsNoOther(t *testing.T) {
	withRig(t, func(r *rig) {
		r.Config.CheckpointEvery = time.Hour // so only a release stores what was read
		r.split()
		r.put("1", "other")
		r.news()
		for _, shard := range []string{"s/1", "1"} {
			check.OK(r, r.plan(admin.Reset{Shard: shard}).Apply(r.Context()))
			check.Equal(r, "records", r.news(), "other")
		}
	})
}

func TestResetStartsOverOnARecreatedStream(t *testing.T) {
	withRig(t, func(r *rig) {
		_, workers := r.split()
		r.stream.Recreate(1)
		r.put("0", "new")
		check.Is(r, r.start().Wait(), consumer.ErrRecreated, "shardlease reset")
		check.OK(r, errors.Join(ignore(workers[0].Stop()), ignore(workers[1].Stop())))
		r.news()
		_, err := r.group.PlanReset(r.Context(), admin.Reset{Sources: []consumer.Source{r.source()}, Shard: "0"})
		check.Is(r, err, consumer.ErrRecreated, "reset all")
		plan := r.plan(admin.Reset{})
		check.Equal(r, "recreated", plan.Recreated, []string{"s"})
		check.Contains(r, changes(plan), "s/0 SHARD_END>TRIM_HORIZON, s/1 TRIM_HORIZON>none, s/2 ")
		check.OK(r, plan.Apply(r.Context()))
		r.start()
		check.Equal(r, "records and losses", r.news()+r.Losses(), "new")
	})
}

func ignore(err error) error {
	if errors.Is(err, consumer.ErrRecreated) {
		return nil
	}
	return err
}

func TestResetKafkaAndLeaveOtherStreamsAndGroupsAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, k := consumers.NewRig(t), testkafka.Virtual(t)
		topic, other := k.NewTopic(t, 1), memory.New("other", "o")
		source := func() consumer.Source { return kafka.New(k.Client(t), kafka.Config{}).Topic(topic.Name) }
		group := admin.Group{Store: r.Store}
		reset := func(to consumer.Start) {
			plan, err := group.PlanReset(t.Context(), admin.Reset{Sources: []consumer.Source{source()}, To: to})
			check.OK(t, err)
			check.OK(t, plan.Apply(t.Context()))
		}
		other.Put("o", "", []byte("once"))
		check.OK(t, topic.Produce(kgo.StringRecord("a")))
		time.Sleep(time.Second)
		between := time.Now()
		check.OK(t, topic.Produce(kgo.StringRecord("b")))
		w := r.Start(source(), other)
		r.Expect("0", "a b")
		streams, err := group.Streams(t.Context())
		check.OK(t, err)
		check.Equal(t, "streams", streams, []admin.Stream{{Name: "other"}, {Name: topic.Name, Kafka: true}})
		reset(consumer.At(between))
		r.Expect("0", "a b b")

		check.OK(t, w.Stop())
		topic.Recreate()
		check.OK(t, topic.Produce(kgo.StringRecord("skipped")))
		reset(consumer.Latest())
		check.OK(t, topic.Produce(kgo.StringRecord("c")))
		r.Start(source(), other)
		r.Expect("0", "a b b c")
		r.Expect("o", "once")

		group.Name = "unused"
		_, err = group.PlanReset(t.Context(), admin.Reset{Sources: []consumer.Source{source()}})
		check.Is(t, err, refresher.ErrInvalid, "never read it")
	})
}

func TestResetInterruptedAtEachWriteIsAllOrNothing(t *testing.T) {
	interruptions := 0
	for writes, done := int32(0), false; !done; writes++ {
		withRig(t, func(r *rig) {
			_, workers := r.split()
			plan := r.plan(admin.Reset{})
			var sent atomic.Int32
			r.operator.Set(func(_ context.Context, c faulty.Call) error {
				if c.Writes() && sent.Add(1) > writes {
					r.operator.Dead.Store(true)
					return errors.Join(c.Send(), faulty.ErrInjected) // it lands, and the reply is lost
				}
				return c.Send()
			})
			err := plan.Apply(r.Context())
			done = !r.operator.Dead.Swap(false)
			r.operator.Set(nil)
			unfinished, readErr := r.group.Unfinished(r.Context())
			check.OK(r, readErr)
			if unfinished == nil {
				if news := r.news(); news != "early parent child" && (news != "" || err == nil) {
					r.Fatalf("after %d writes and the error %v came %q", writes, err, news)
				}
				return
			}
			interruptions++
			check.Contains(r, fmt.Sprint(err), "reset --resume")
			r.start()
			check.Equal(r, "records while it is unfinished", r.news(), "")
			check.Equal(r, "status", r.status().Reset+r.counts(), "reset to oldest")
			check.Contains(r, workers[0].Problems(), "reset to oldest", "--resume")
			_, err = r.group.PlanReset(r.Context(), admin.Reset{Sources: []consumer.Source{r.source()}})
			check.Is(r, err, admin.ErrRefused, "--resume")
			check.Is(r, r.group.Export(r.Context(), &strings.Builder{}, ""), admin.ErrRefused)
			check.OK(r, unfinished.Apply(r.Context()))
			check.Equal(r, "records and problems", r.news()+workers[0].Problems(), "early parent child")
		})
	}
	check.Equal(t, "several writes left it unfinished", interruptions > 4, true)
}

func TestWorkerThatCannotHearOfTheResetIsFenced(t *testing.T) {
	for name, cut := range map[string]func(faulty.Call) bool{
		"dead": func(faulty.Call) bool { return true },
		"deaf": func(c faulty.Call) bool { return c.Op == faulty.List && c.Space.Kind == refresher.Roster },
	} {
		withRig(t, func(r *rig) {
			var held atomic.Pointer[consumer.Batch]
			var running atomic.Bool
			noting := r.Config.Handler
			r.Config.Handler = func(ctx context.Context, batch consumer.Batch) error {
				held.Store(&batch)
				running.Store(true)
				defer running.Store(false)
				<-ctx.Done()
				return ctx.Err()
			}
			r.put("0", "a")
			w := r.start()
			r.Await("the handler", running.Load)
			w.Store.Set(faulty.FailIf(faulty.ErrInjected, cut))
			r.operator.Set(func(_ context.Context, c faulty.Call) error {
				if c.Writes() && c.Space.Kind == refresher.Leases && running.Load() {
					r.Errorf("%s: a lease was rewritten while its handler ran", name)
				}
				return c.Send()
			})
			check.OK(r, r.plan(admin.Reset{}).Apply(r.Context()))
			batch := held.Load()
			check.Equal(r, name+": its checkpoint is refused", batch.Shard.Checkpoint(r.Context(), batch.Records[0]) != nil, true)
			r.Config.Handler = noting
			r.start()
			check.Equal(r, name+": records", r.news(), "a")
		})
	}
}

// The first operator's calls are delayed at random, some until long after the second has finished.
func TestOvertakenResetNeverRewindsTheGroupAgain(t *testing.T) {
	for seed := range uint64(12) {
		withRig(t, func(r *rig) {
			r.split()
			plan, random := r.plan(admin.Reset{}), rand.New(rand.NewPCG(seed, 0))
			var mu sync.Mutex
			r.operator.Set(func(_ context.Context, c faulty.Call) error {
				mu.Lock()
				delay := time.Duration(random.IntN(3)/2*random.IntN(40)) * time.Second
				mu.Unlock()
				time.Sleep(delay)
				return c.Send()
			})
			first := make(chan error, 1)
			go func() { first <- plan.Apply(r.Context()) }()
			for len(first) == 0 && r.status().Reset == "" {
				time.Sleep(time.Second)
			}
			time.Sleep(time.Duration(seed) * 10 * time.Second)
			if again, err := (admin.Group{Store: r.Store}).Unfinished(r.Context()); again != nil {
				check.OK(r, errors.Join(err, again.Apply(r.Context())))
			}
			if err := <-first; err != nil {
				check.Is(r, err, admin.ErrRefused, "taken over")
			}
			check.Equal(r, fmt.Sprint("records with seed ", seed), r.news(), "early parent child")
		})
	}
}

// This is 11 s into fake time.
var kclCreated = time.Date(2000, 1, 1, 0, 0, 11, 0, time.UTC)

// asKCL makes a store pass for a KCL table.
type asKCL struct{ refresher.Store }

func (asKCL) Open(context.Context, ...refresher.Kind) (refresher.Traits, error) {
	return refresher.Traits{KCL: true, Created: kclCreated}, nil
}

func TestRefusedOnlyWhileJavaWorkersRun(t *testing.T) {
	withRig(t, func(r *rig) {
		r.group.Store = asKCL{r.operator}
		row, err := refresher.New(r.Store, refresher.Space{Kind: refresher.Leases, Group: "default"}, time.Second).Create(r.Context(),
			refresher.Lease{Key: "0", Owner: "java-1", Progress: refresher.Progress{Checkpoint: refresher.Checkpoint{Position: refresher.AtTimestamp}}})
		check.OK(r, err)
		plan := r.plan(admin.Reset{To: consumer.Latest()})
		check.Equal(r, "changes", changes(plan), "0 AT_TIMESTAMP>LATEST, 1 none>LATEST")
		allow := r.forbidWrites()
		time.AfterFunc(15*time.Second, func() { check.OK(r, row.Renew(r.Context())) })
		check.Is(r, plan.Apply(r.Context()), admin.ErrRefused, `"java-1" is running`)
		allow()
		check.OK(r, plan.Apply(r.Context()))
		check.Is(r, row.Renew(r.Context()), refresher.ErrConflict)
	})
}

func TestBadResetsAreRefused(t *testing.T) {
	withRig(t, func(r *rig) {
		r.split()
		r.forbidWrites()
		sources := []consumer.Source{r.source()}
		for words, reset := range map[string]admin.Reset{
			"source: none given": {},
			`shard "7"`:          {Sources: sources, Shard: "7"},
			"in the future":      {Sources: sources, To: consumer.At(time.Now().Add(time.Hour))},
		} {
			_, err := r.group.PlanReset(r.Context(), reset)
			check.Is(r, err, refresher.ErrInvalid, words)
		}
	})
}
