package main

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/internal/testkit/check"
)

func TestStatusText(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		status := coordinator.Status{
			Workers: []coordinator.WorkerStatus{{
				ID: "a", State: "active", Liveness: "unverified", Leases: 2,
				Attributes: map[string]string{"zone": "b", "address": "h:1"}, Problems: []string{"cannot list"},
			}},
			Leases: []coordinator.LeaseStatus{
				{Key: "k0", Owner: "a", State: "held", Checkpoint: "7", CheckpointedAt: time.Now().Add(-3 * time.Second), LagSeconds: 10, LagAtMost: true},
				{Key: "k1", Owner: "a", State: "held", Checkpoint: "8", CheckpointedAt: time.Now().Add(-49 * time.Hour), LagSeconds: 3900, Detail: "poison"},
				{Key: "é", State: "waiting", Detail: "for k0"},
			},
		}
		check.Equal(t, "text", statusText("g", status, false), `WORKER  STATE   LIVENESS    LEASES  ATTRIBUTES
a       active  unverified  2       address=h:1 zone=b

a: cannot list

LEASE  OWNER  STATE    LAG    CHECKPOINTED  CHECKPOINT
k0     a      held     <10s   3s ago        7
k1     a      held     1h05m  2d01h ago     8  (poison)
é      -      waiting  -      -             -  (for k0)

This is what is stored, so a dead worker may look active. To find out, add --verify or --watch.
`)
		check.Equal(t, "verdict", verdict("g", status).Error(), "found 0 dead workers and 1 lease in trouble")
		status.Leases[1].Detail = ""
		check.OK(t, verdict("g", status))
		status.Workers[0].Liveness = "dead"
		check.Contains(t, verdict("g", status).Error(), "1 dead worker ")
		check.Contains(t, verdict("g", coordinator.Status{}).Error(), "empty")
	})
}

func TestStatusKeepsControlCharactersFromTheTerminal(t *testing.T) {
	const bad = "\x1b[2J\t\r\x7f\u009b\xff"
	status := coordinator.Status{
		Workers: []coordinator.WorkerStatus{{ID: bad, Key: bad, State: bad, Attributes: map[string]string{bad: bad}, Problems: []string{bad}}},
		Leases:  []coordinator.LeaseStatus{{Key: bad, Owner: bad, State: "held", Checkpoint: bad, Detail: bad}},
	}
	var asJSON strings.Builder
	check.OK(t, printStatusJSON(&asJSON, status))
	for _, text := range []string{asJSON.String(), statusText(bad, status, false), statusText(bad, coordinator.Status{}, false), frame(nil, bad, status)} {
		check.Contains(t, text, "[2J")
		if strings.ContainsFunc(text, func(r rune) bool { return unicode.IsControl(r) && r != '\n' }) || strings.Contains(text, "\xff") {
			t.Errorf("raw control character in %q", text)
		}
	}
}

func thousandShards() (status coordinator.Status) {
	for i := range 20 {
		status.Workers = append(status.Workers, coordinator.WorkerStatus{ID: fmt.Sprintf("w%02d", i), State: "active", Liveness: "alive", Leases: 50})
	}
	status.Workers[19].Liveness = "dead"
	for i := range 1000 {
		lease := coordinator.LeaseStatus{Key: fmt.Sprintf("s/%03d", i), Owner: fmt.Sprintf("w%02d", i/50), State: "held", LagSeconds: 10, LagAtMost: true}
		if i >= 950 {
			lease.State, lease.Detail = "expired", "its owner is dead"
		}
		status.Leases = append(status.Leases, lease)
	}
	status.Leases[700] = coordinator.LeaseStatus{Key: "s/700", Owner: "w14", State: "held", LagSeconds: 130, Detail: "handler failed"}
	return status
}

func TestSummaryOfAThousandShardsFitsAndPutsTheWorstFirst(t *testing.T) {
	status := thousandShards()
	check.Equal(t, "summary", strings.Join(summary("g", status, 16), "\n")[len(time.TimeOnly):], `  group g, 20 workers: 19 alive, 1 dead
1000 leases: 50 expired, 950 held; greatest lag 2m10s

50 leases: its owner is dead
s/700: handler failed

WORKER  STATE   LIVENESS  LEASES  ATTRIBUTES
w19     active  dead      50      -
w00     active  alive     50      -
... and 18 more

LEASE  OWNER  STATE    LAG    CHECKPOINTED
s/700  w14    held     2m10s  -
s/950  w19    expired  <10s   -
s/951  w19    expired  <10s   -
... and 997 more`)

	for i := range status.Leases {
		status.Leases[i].Detail = fmt.Sprint("cause ", i)
	}
	for height := 1; height < 80; height++ {
		lines := summary("g", status, height)
		check.Equal(t, "lines", len(lines), height)
		if height >= 16 {
			check.Contains(t, lines[height-1], "... and 9")
		}
	}
}

func TestWatchFailsAtTheStartAndLaterSaysOnceThatItIsOutOfDate(t *testing.T) {
	down := errors.New("down\x1b")
	watch := func(errs ...error) (stdout, stderr string, err error) {
		var out, log strings.Builder
		cmd := &cobra.Command{}
		cmd.SetOut(&out)
		cmd.SetErr(&log)
		err = watchStatus(cmd, "g", true, func(yield func(coordinator.Status, error) bool) {
			for _, err := range errs {
				if !yield(coordinator.Status{}, err) {
					return
				}
			}
		})
		return out.String(), log.String(), err
	}
	_, _, err := watch(down, nil)
	check.Is(t, err, down)
	stdout, stderr, err := watch(nil, down, down, nil)
	check.OK(t, err)
	check.Equal(t, "lines", []int{strings.Count(stdout, "\n"), strings.Count(stderr, "\n")}, []int{2, 1})
	check.Contains(t, stderr, "out of date", `"down\x1b"`)
}
