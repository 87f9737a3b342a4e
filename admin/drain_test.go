package admin_test

import (
	"context"
	"testing"
	"time"

	"github.com/shardlease/shardlease/admin"
	source "github.com/shardlease/shardlease/consumer/memory"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/consumers"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/refresher"
)

func (r *rig) named(ids ...string) (workers []*consumers.Worker) {
	for _, r.Config.WorkerID = range ids {
		workers = append(workers, r.start())
	}
	r.news()
	return workers
}

func TestDrainedWorkerStaysEmptyUntilItIsNeeded(t *testing.T) {
	withRig(t, func(r *rig) {
		r.Config.CheckpointEvery = time.Hour
		r.put("0", "a")
		r.put("1", "a")
		workers := r.named("a", "b")
		for range 2 {
			check.OK(r, r.group.Drain(r.Context(), "a"))
		}
		check.Equal(r, "repeats and problems", r.news()+workers[0].Problems()+workers[1].Problems(), "")
		check.Equal(r, "workers", r.counts(), "active 2, draining 0")
		check.Is(r, r.group.Drain(r.Context(), "b"), admin.ErrRefused, "can take 0")

		check.OK(r, r.group.Undrain(r.Context(), "a"))
		r.news()
		check.Equal(r, "workers", r.counts(), "active 1, active 1")

		check.OK(r, r.group.Drain(r.Context(), "a"))
		workers[1].Crash()
		r.news()
		check.Equal(r, "workers once it is the only one", r.counts(), "active 2")
		r.named("c")
		check.Equal(r, "workers once there is another", r.counts(), "active 2, draining 0")

		check.OK(r, workers[0].Stop())
		r.named("a")
		check.Equal(r, "workers after its restart", r.counts(), "active 1, active 1")
		check.Equal(r, "rows of the roster", len(r.rows(refresher.Roster)), 2)
	})
}

func TestDrainIsRefusedIfNobodyCanTakeOver(t *testing.T) {
	for name, prepare := range map[string]func(*rig){
		"alone": func(r *rig) { r.named("a") },
		"dead":  func(r *rig) { r.named("a", "b")[1].Crash() },
		"full": func(r *rig) {
			r.Config.MaxLeases = 1
			r.named("a", "b")
		},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				prepare(r)
				r.forbidWrites()
				check.Is(r, r.group.Drain(r.Context(), "a"), admin.ErrRefused, "start another")
			})
		})
	}
}

func TestInterruptedDrainSaysThatItGoesOn(t *testing.T) {
	withRig(t, func(r *rig) {
		for _, r.Config.WorkerID = range []string{"a", "b"} {
			r.start()
		}
		r.AwaitHeld(2, 2)
		ctx, interrupt := context.WithCancel(r.Context())
		r.operator.Set(func(_ context.Context, c faulty.Call) error {
			if c.Writes() {
				time.AfterFunc(time.Millisecond, interrupt)
			}
			return c.Send()
		})
		check.Is(r, r.group.Drain(ctx, "a"), context.Canceled, "--undo")
		r.Await("the drain", func() bool { return r.counts() == "active 2, draining 0" })
	})
}

func TestDrainNeedsOneWorker(t *testing.T) {
	withRig(t, func(r *rig) {
		r.named("twin", "twin")
		check.Is(r, r.group.Drain(r.Context(), "other"), refresher.ErrInvalid, `"other"`)
		key := r.status().Workers[0].Key
		check.Is(r, r.group.Drain(r.Context(), "twin"), refresher.ErrInvalid, key)
		check.OK(r, r.group.Drain(r.Context(), key))
	})
}

func TestARequestThatLandsAfterItWasWithdrawnIsVoid(t *testing.T) {
	withRig(t, func(r *rig) {
		r.named("a", "b")
		for range 2 {
			land := r.holdBackWrites(func(faulty.Call) bool { return true })
			check.Is(r, r.group.Drain(r.Context(), "a"), faulty.ErrInjected, "--undo")
			r.operator.Set(nil)
			check.OK(r, r.group.Undrain(r.Context(), "a"))
			land()
			r.news()
			check.Equal(r, "workers", r.counts(), "active 1, active 1")
		}
		check.OK(r, r.group.Drain(r.Context(), "a"))
	})
}

func TestAWorkerIsDrainedIfAnotherPoolReadsAllItsStreams(t *testing.T) {
	withRig(t, func(r *rig) {
		r.named("narrow")
		r.Config.WorkerID = "wide"
		wide := r.Start(r.source(), source.New("t", "0"))
		r.news()
		check.Is(r, r.group.Drain(r.Context(), "wide"), admin.ErrRefused, "start another")
		check.OK(r, r.group.Drain(r.Context(), "narrow"))
		r.news()
		check.Equal(r, "workers", r.counts(), "active 3, draining 0")

		wide.Crash()
		r.news()
		check.Equal(r, "workers once it is the only one", r.counts(), "active 2, ended 1")
	})
}
