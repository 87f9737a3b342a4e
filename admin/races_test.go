package admin_test

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shardlease/shardlease/admin"
	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/consumer/kinesis"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/fakekinesis"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/refresher"
)

// delay makes the operator's writes to a key slow.
func (r *rig) delay(key string, by time.Duration) {
	r.operator.Set(func(_ context.Context, c faulty.Call) error {
		if c.Writes() && c.Key == key {
			time.Sleep(by)
		}
		return c.Send()
	})
}

// holdBackWrites fails the operator's matching writes, which are still on their way until land is called.
func (r *rig) holdBackWrites(match func(faulty.Call) bool) (land func()) {
	var held []faulty.Call
	r.operator.Set(func(_ context.Context, c faulty.Call) error {
		if !c.Writes() || !match(c) {
			return c.Send()
		}
		held = append(held, c)
		return faulty.ErrInjected
	})
	return func() {
		for _, c := range held {
			_ = c.Send() // it may fail its condition
		}
	}
}

func (r *rig) store(rows ...refresher.Lease) {
	for _, row := range rows {
		check.OK(r, r.Store.Create(r.Context(), refresher.Space{Kind: refresher.Leases, Group: "default"}, row))
	}
}

func at(key, position string, parents ...string) refresher.Lease {
	return refresher.Lease{Key: key, Parents: parents, Progress: refresher.Progress{Checkpoint: refresher.Checkpoint{Position: position}}}
}

func TestWorkerThatStartsMidResetPlansNothingFromHalfOfIt(t *testing.T) {
	withRig(t, func(r *rig) {
		_, workers := r.split()
		check.OK(r, workers[0].Stop())
		check.OK(r, workers[1].Stop())
		r.delay("s/0", 200*time.Millisecond)
		r.Hook = func(_ context.Context, c faulty.Call) error {
			err := c.Send()
			switch {
			case c.Op != faulty.List:
			case c.Freshness == refresher.Eventual:
				c.Listing.Leases = slices.DeleteFunc(c.Listing.Leases, func(row refresher.Lease) bool { return row.Key == refresher.GroupKey })
			case c.Space.Kind == refresher.Leases:
				time.Sleep(400 * time.Millisecond) // until the reset is over
			}
			return err
		}
		time.AfterFunc(20*time.Millisecond, func() { r.start() })
		check.OK(r, r.plan(admin.Reset{}).Apply(r.Context()))
		check.Equal(r, "records", r.news(), "early parent child")
	})
}

func TestWorkerThatStartsMidImportForgetsItsOwnStart(t *testing.T) {
	withRig(t, func(r *rig) {
		w := r.start()
		r.AwaitHeld(2, 1)
		check.OK(r, w.Stop())
		backup := r.export("")
		r.put("0", "parent")
		r.stream.AddShard("2", "0")
		r.put("2", "child")
		r.moveTable()
		r.delay("s", 2*time.Second)
		r.Config.From = consumer.Latest()
		time.AfterFunc(time.Second, func() { r.start() })
		r.load(backup)
		check.Equal(r, "records", r.news(), "parent child")
	})
}

func TestNamesakeOfAStreamThatIsBeingReadIsRefused(t *testing.T) {
	withRig(t, func(r *rig) {
		_, workers := r.split()
		other := []consumer.Source{kinesis.New(fakekinesis.New(1).Client(), kinesis.Config{Stream: fakekinesis.Name})}
		plan, err := r.group.PlanReset(r.Context(), admin.Reset{Sources: other})
		check.OK(r, err)
		allow := r.forbidWrites()
		check.Is(r, plan.Apply(r.Context()), admin.ErrRefused, "another of that name")

		allow()
		r.stream.Recreate(1)
		check.OK(r, r.plan(admin.Reset{}).Apply(r.Context()))
		check.Is(r, workers[0].Wait(), consumer.ErrRecreated)
	})
}

func TestKCLTableIsLeftAloneIfWorkersMightNotPause(t *testing.T) {
	withRig(t, func(r *rig) {
		r.group.Store = asKCL{r.operator}
		r.store(at("0", refresher.TrimHorizon), at("1", refresher.TrimHorizon))
		plan := r.plan(admin.Reset{})
		leases := refresher.New(r.Store, refresher.Space{Kind: refresher.Leases, Group: "default"}, time.Second)
		late := leases.Handle(at("1", refresher.TrimHorizon))
		r.delay(refresher.GroupKey, time.Second)
		time.AfterFunc(time.Second/2, func() { check.OK(r, late.Take(r.Context(), "idle-java")) })
		check.Is(r, plan.Apply(r.Context()), admin.ErrRefused, `"idle-java" is running`, "stays paused")
		check.OK(r, plan.Apply(r.Context()))

		row, err := leases.Get(r.Context(), "0")
		check.OK(r, err)
		check.OK(r, leases.Handle(row).Take(r.Context(), refresher.NewIdentity("elsewhere").Key()))
		_, err = r.group.PlanReset(r.Context(), admin.Reset{Sources: []consumer.Source{r.source()}})
		check.Is(r, err, admin.ErrRefused, "--roster-table")
	})
}

func TestFilesThatDoNotFitAKCLTableAreRefused(t *testing.T) {
	withRig(t, func(r *rig) {
		r.group.Store = asKCL{r.operator}
		r.store(at("3", "30", "2"))
		r.forbidWrites()
		const file = `{"format":1,"streams":[{"key":"s","checkpoint":"TRIM_HORIZON","fields":{}}],"leases":[{"key":"s/0","prefix":"s/","checkpoint":"10"}]}`
		for words, text := range map[string]string{`parent "2" is neither`: file, "Kinesis shards alone": strings.Replace(file, "{}", `{"starts":"0"}`, 1)} {
			_, err := r.group.PlanImport(r.Context(), strings.NewReader(text))
			check.Is(r, err, admin.ErrRefused, words)
		}
	})
}

func TestImportedLeasesOfAnEarlierStreamAreRefused(t *testing.T) {
	withRig(t, func(r *rig) {
		r.group.Store = asKCL{r.operator}
		r.store(at("0", refresher.ShardEnd), at("2", refresher.TrimHorizon, "0"))
		text := r.export("s")
		r.moveTable()
		r.load(text)
		check.Is(r, r.start().Wait(), refresher.ErrInvalid, "imported leases", "never had that shard")
	})
}

func TestDrainedWorkerStepsInIfTheOthersLackRoom(t *testing.T) {
	withRig(t, func(r *rig) {
		r.Config.MaxLeases = 1
		r.named("a", "b")
		spare := r.named("c")[0]
		check.OK(r, r.group.Drain(r.Context(), "a"))
		spare.Crash()
		r.news()
		check.Equal(r, "workers", r.counts(), "active 1, active 1")
	})
}

func TestResumedResetWaitsOutAFencedWorkerThoughItsFirstPollFails(t *testing.T) {
	withRig(t, func(r *rig) {
		w := r.start()
		r.AwaitHeld(2, 1)
		time.Sleep(r.Config.LeaseDuration) // until its row says what it holds
		w.Crash()
		plan := r.plan(admin.Reset{})
		r.operator.Set(faulty.FailIf(refresher.ErrDenied, func(c faulty.Call) bool { return c.Key == "s/0" }))
		check.Is(r, plan.Apply(r.Context()), refresher.ErrDenied, "stays paused")

		var claims, polls atomic.Int32
		r.operator.Set(faulty.FailIf(faulty.ErrInjected, func(c faulty.Call) bool {
			if c.Writes() && c.Key == refresher.GroupKey {
				claims.Add(1)
			}
			return c.Op == faulty.List && claims.Load() > 0 && polls.Add(1) == 1
		}))
		began := time.Now()
		check.OK(r, plan.Apply(r.Context()))
		check.Equal(r, "it waited for a lease duration", time.Since(began) >= r.Config.LeaseDuration, true)
	})
}

func TestUnreadableRowIsRefused(t *testing.T) {
	withRig(t, func(r *rig) {
		for _, kind := range []refresher.Kind{refresher.Leases, refresher.Streams, refresher.Roster} {
			r.operator.Set(func(_ context.Context, c faulty.Call) error {
				err := c.Send()
				if c.Op == faulty.List && c.Space.Kind == kind {
					c.Listing.Unreadable = map[string]error{"damaged": refresher.ErrUnreadable}
				}
				return err
			})
			check.Is(r, r.group.Export(r.Context(), &strings.Builder{}, ""), admin.ErrRefused, "mend or delete")
		}
		check.Is(r, r.group.Drain(r.Context(), "a"), admin.ErrRefused, "mend or delete")
	})
}

func TestAPauseThatLandsAfterItsResetHasFailedIsVoid(t *testing.T) {
	for _, outage := range []bool{false, true} {
		withRig(t, func(r *rig) {
			r.named("a")
			pausing := false
			land := r.holdBackWrites(func(c faulty.Call) bool {
				pausing = c.Next.Fields[refresher.FieldReset] != "" || pausing && outage
				return pausing
			})
			err := r.plan(admin.Reset{}).Apply(r.Context())
			r.operator.Set(nil)
			if outage {
				check.Is(r, err, faulty.ErrInjected, "--resume")
				check.OK(r, r.group.Withdraw(r.Context()))
			} else {
				check.Is(r, err, faulty.ErrInjected, "nothing has changed")
			}
			land()
			r.news()
			check.Equal(r, "workers", r.counts(), "active 2")
		})
	}
}

func TestTakingOverAResetWaitsForAWorkerThatIsFencedMeanwhile(t *testing.T) {
	withRig(t, func(r *rig) {
		roster := refresher.New(r.Store, refresher.Space{Kind: refresher.Roster, Group: "default"}, time.Second)
		check.OK(r, r.named("a")[0].Stop())
		const duration = 30 * time.Second
		busy, err := roster.Create(r.Context(), refresher.Lease{
			Key: "busy", Owner: "busy", Worker: &refresher.Worker{State: refresher.Active, Duration: duration, Held: 1},
		})
		check.OK(r, err)
		interrupted, cancel := context.WithTimeout(r.Context(), time.Second)
		defer cancel()
		check.Is(r, r.plan(admin.Reset{}).Apply(interrupted), context.DeadlineExceeded, "--resume")

		plan, err := r.group.Unfinished(r.Context())
		check.OK(r, err)
		start := time.Now()
		time.AfterFunc(time.Second, func() { check.OK(r, busy.Evict(r.Context())) })
		check.OK(r, plan.Apply(r.Context()))
		check.Equal(r, "it waited out the worker's lease", time.Since(start) > duration, true)
	})
}
