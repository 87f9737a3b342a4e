package coordinator_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/internal/testkit/fleet"
	"github.com/shardlease/shardlease/refresher"
)

// readOnly fails the test on a write.
func readOnly(f *fleet.Fleet) *faulty.Store {
	store := &faulty.Store{Inner: f.Store}
	store.Set(func(_ context.Context, c faulty.Call) error {
		if c.Writes() {
			f.T.Errorf("a reader wrote to %v", c.Space)
		}
		return c.Send()
	})
	return store
}

func readStatus(f *fleet.Fleet) coordinator.Status {
	f.T.Helper()
	status, err := coordinator.ReadStatus(f.T.Context(), readOnly(f), "")
	check.OK(f.T, err)
	return status
}

func verify(f *fleet.Fleet) (status coordinator.Status, took time.Duration) {
	f.T.Helper()
	start := time.Now()
	status, err := coordinator.VerifyStatus(f.T.Context(), readOnly(f), "")
	check.OK(f.T, err)
	return status, time.Since(start)
}

func liveness(status coordinator.Status) string {
	var all []string
	for _, w := range status.Workers {
		all = append(all, w.ID+" "+w.Liveness)
	}
	return strings.Join(all, ", ")
}

func reason(l coordinator.LeaseStatus) string { return l.State + ": " + l.Detail }

func TestOnlyFollowingTheCountersShowsWhoIsAlive(t *testing.T) {
	fleet.Run(t, 2, func(f *fleet.Fleet) {
		workers := settled(f, "a", "b")
		status, took := verify(f)
		check.Equal(f.T, "liveness", liveness(status), "a alive, b alive")
		pauseAtMost(f.T, took, d/3+poll)

		for _, w := range workers {
			w.Crash()
		}
		time.Sleep(time.Hour)
		status = readStatus(f)
		check.Equal(f.T, "as stored", liveness(status)+", "+reason(status.Leases[0]), "a unverified, b unverified, held: ")
		status, took = verify(f)
		check.Equal(f.T, "liveness", liveness(status), "a dead, b dead")
		check.Equal(f.T, "time to find out", took, d)
		check.Equal(f.T, "reason", reason(status.Leases[0]), "expired: its owner is dead; no worker is running")
		check.Equal(f.T, "troubled", status.Leases[0].Troubled(), true)
	})
}

func TestVerifyJudgesOwnersOutsideTheRosterByTheirLeases(t *testing.T) {
	fleet.Run(t, 0, func(f *fleet.Fleet) {
		rows := f.Rows(refresher.Leases)
		for key, owner := range map[string]string{"idle": "alive", "still": "dead"} {
			_, err := rows.Create(f.T.Context(), refresher.Lease{Key: key, Owner: owner})
			check.OK(f.T, err)
		}
		renewed, err := rows.Create(f.T.Context(), refresher.Lease{Key: "renewed", Owner: "alive"})
		check.OK(f.T, err)
		time.AfterFunc(d/2, func() { check.OK(f.T, renewed.Renew(f.T.Context())) })
		status, _ := verify(f)
		check.Equal(f.T, "liveness", liveness(status), "alive alive, dead dead")
	})
}

func TestWatchShowsADeathAndOutlastsAnOutage(t *testing.T) {
	fleet.Run(t, 1, func(f *fleet.Fleet) {
		w, store := settled(f, "a")[0], readOnly(f)
		time.AfterFunc(d, func() { store.Dead.Store(true) })
		time.AfterFunc(3*d, func() { store.Dead.Store(false) })
		time.AfterFunc(4*d, w.Crash)
		ctx, cancel := context.WithTimeout(f.T.Context(), 6*d)
		defer cancel()
		seen := []string{""}
		for status, err := range coordinator.WatchStatus(ctx, store, "") {
			now := liveness(status)
			if err != nil {
				now = "error"
			}
			if now != seen[len(seen)-1] {
				seen = append(seen, now)
			}
		}
		check.Equal(f.T, "seen", seen[1:], []string{"a unverified", "a alive", "error", "a unverified", "a alive", "a dead"})
	})
}

func TestStatusSaysWhyALeaseIsFree(t *testing.T) {
	fleet.Run(t, 2, func(f *fleet.Fleet) {
		free := func() (reasons []string) {
			for _, l := range readStatus(f).Leases {
				if l.State != "held" {
					reasons = append(reasons, reason(l))
				}
			}
			return reasons
		}
		f.Options.MaxLeases = 1
		w := f.Start("a")
		time.Sleep(4 * d)
		check.Equal(f.T, "reasons", free(), []string{"free: every worker holds its maximum of leases"})
		check.Equal(f.T, "problems shown twice", readStatus(f).Workers[0].Problems, nil)

		for _, lease := range []refresher.Lease{
			{Key: "other/k", PrefixLen: len("other/")}, {Key: "passed/k", PrefixLen: len("passed/"), ReleasedFor: readStatus(f).Workers[0].Key},
			{Key: "z/k", PrefixLen: len("z/"), Owner: "java-2", HandoffFrom: "java-1"},
		} {
			_, err := f.Rows(refresher.Leases).Create(f.T.Context(), lease)
			check.OK(f.T, err)
		}
		check.Equal(f.T, "reasons", free()[1:], []string{`free: no worker is working on the prefix "other/"`, "moving: to a", "moving: from java-1"})

		w.Drain()
		check.OK(f.T, w.Wait())
		check.Equal(f.T, "reasons", free()[0], "free: no worker is running")
	})
}

func TestStatusShowsWhatWorkersReportUntilItIsOver(t *testing.T) {
	fleet.Run(t, 2, func(f *fleet.Fleet) {
		var broken atomic.Bool
		broken.Store(true)
		f.Handler = func(ctx context.Context, lease *coordinator.Lease) error {
			if broken.Load() && lease.Key() == k0 {
				return errors.New("poison")
			}
			<-ctx.Done()
			return nil
		}
		specs := f.Specs()
		f.SetSpecs(append(specs, coordinator.Spec{Key: "x", Parents: []string{"x"}})...)
		w := f.Start("a")
		time.Sleep(2 * d)
		status := readStatus(f)
		check.Equal(f.T, "reason", reason(status.Leases[0]), "held: handler stopped while it held the lease; restarting it: poison")
		check.Equal(f.T, "troubled", []bool{status.Leases[0].Troubled(), status.Leases[1].Troubled()}, []bool{true, false})
		check.Contains(f.T, fmt.Sprint(status.Workers[0].Problems), "[x: key refused: ")

		broken.Store(false)
		f.SetSpecs(specs...)
		time.Sleep(4 * d)
		status = readStatus(f)
		check.Equal(f.T, "afterwards", fmt.Sprint(reason(status.Leases[0]), status.Workers[0].Problems), "held: []")

		w.Drain()
		check.OK(f.T, w.Wait())
		reports, err := f.Rows(refresher.Reports).List(f.T.Context(), refresher.Consistent)
		check.OK(f.T, err)
		check.Equal(f.T, "reports left behind", len(reports.Leases), 0)
	})
}

func TestStatusShowsLagAndTheTimeOfTheLastCheckpoint(t *testing.T) {
	fleet.Run(t, 2, func(f *fleet.Fleet) {
		var behind, writes atomic.Int64
		f.Served = func(_ *fleet.Worker, c faulty.Call, _ error) {
			if c.Writes() && c.Space.Kind == refresher.Reports {
				writes.Add(1)
			}
		}
		start := time.Now()
		f.Handler = func(ctx context.Context, lease *coordinator.Lease) error {
			time.Sleep(3 * time.Second)
			err := lease.Update(ctx, func(p *coordinator.Progress) { p.Checkpoint = refresher.Checkpoint{Position: "7", Time: start} })
			for tick := 0; err == nil && ctx.Err() == nil; tick++ {
				lag := time.Duration(tick%5) * time.Second
				if lease.Key() == k0 {
					lag = max(lag, time.Duration(behind.Load()))
				}
				lease.SetLag(lag)
				time.Sleep(time.Second)
			}
			return err
		}
		lags := func() (text string) {
			for _, l := range readStatus(f).Leases {
				text += fmt.Sprint(l.LagSeconds, l.LagAtMost, " ")
			}
			return text
		}
		w := f.Start("a")
		time.Sleep(time.Second)
		check.Equal(f.T, "lags before any is known", lags(), "0 false 0 false ")
		time.Sleep(10 * d)
		check.Equal(f.T, "lags", lags(), "10 true 10 true ")
		check.Equal(f.T, "reports written by a worker that keeps up", writes.Load(), 1)

		behind.Store(int64(1234 * time.Second))
		time.Sleep(3 * d)
		check.Equal(f.T, "lags", lags(), "1300 false 10 true ")
		check.Equal(f.T, "reports written", writes.Load(), 2)

		w.Drain()
		check.OK(f.T, w.Wait())
		time.Sleep(time.Until(start.Add(time.Hour - time.Second)))
		check.Equal(f.T, "lags with nobody running", lags(), "3600 true 3600 true ")
		check.Equal(f.T, "checkpointed after", readStatus(f).Leases[0].CheckpointedAt.Sub(start), 3*time.Second)
	})
}
