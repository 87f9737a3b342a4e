//go:build unix

package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
)

func (s *site) lockCommand(args ...string) *exec.Cmd {
	return s.command(binary(s), append([]string{"lock", "--table", s.table}, args...)...)
}

// lock runs a script under the lock "x".
func (s *site) lock(script string, flags ...string) *program {
	return s.start(s.lockCommand(append(flags, "x", "--", "sh", "-c", script)...))
}

// ticking adds to the file "log" for as long as it lives, or until the test has removed its directory.
const ticking = `while echo tick >> log; do sleep 0.02; done`

// quiet is a script that fails if anything is still ticking.
const quiet = `before=$(wc -l < log) && sleep 0.3 && test "$before" = "$(wc -l < log)"`

func TestLockRunsTheCommandAsItIsAndPassesOnItsStatus(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	odd := []string{"a b", "$HOME", "*", "", "; touch pwned", "--table", "--", "\xff"}
	out := s.start(s.lockCommand(append([]string{"x", "--", "printf", "<%s>"}, odd...)...)).exits(0)
	check.Equal(t, "arguments", out, "<"+strings.Join(odd, "><")+">")

	cmd := s.lockCommand("x", "--", "sh", "-c", `echo "$SHARDLEASE_FENCE $(cat)"; yes | head -1; exit 7`)
	cmd.Stdin, cmd.Env = strings.NewReader("input"), append(cmd.Env, "SHARDLEASE_FENCE=outer")
	check.Equal(t, "fence, input, and no word of a broken pipe", s.start(cmd).exits(7), "2 input\ny\n")
	s.lock("kill -KILL $$").exits(137)

	check.OK(t, os.WriteFile(filepath.Join(s.dir, "plain"), []byte("touch pwned"), 0o600))
	check.OK(t, os.WriteFile(filepath.Join(s.dir, "headless"), []byte("touch pwned"), 0o700))
	for command, status := range map[string]int{"no-such-command": 127, "./missing": 127, "./plain": 126, "./headless": 126, "/": 126} {
		s.start(s.lockCommand("x", "--", command)).exits(status, "cannot run", command)
	}
	for args, words := range map[string]string{
		"x true": "then --", "x --": "then --", "-- true": "then --", "x y -- true": "then --", "--lease-duration 0s x -- true": "duration 0s",
		"--timeout 0s x -- true": "--timeout 0s", "--timeout 1s --no-wait x -- true": "no-wait", "--group= x -- true": "it is empty",
	} {
		s.start(s.lockCommand(strings.Fields(args)...)).exits(2, words)
	}
	s.start(s.lockCommand("", "--", "true")).exits(2, "resource name")
	s.lock("test ! -e pwned", "--no-wait").exits(0)
}

func TestThirtyTwoLocksNeverOverlapAndTheFenceRises(t *testing.T) {
	s := newSite(t)
	var contenders []*program
	for range 32 {
		contenders = append(contenders, s.lock(`echo in $SHARDLEASE_FENCE >> log; sleep 0.02; echo out >> log`, "--lease-duration", "20s"))
	}
	for _, p := range contenders {
		p.exits(0)
	}
	// A grant whose replies all come too late uses up a fence, so there can be gaps.
	log, last := strings.NewReader(s.read("log")), 0
	for range contenders {
		var fence int
		if _, err := fmt.Fscanf(log, "in %d\nout\n", &fence); err != nil || fence <= last {
			t.Fatalf("an overlap, or no higher fence, after fence %d:\n%s", last, s.read("log"))
		}
		last = fence
	}
}

func TestLockPassesSignalsOnAndLeavesNothingRunning(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	holder := s.lock(`trap "echo usr1" USR1; trap "exit 3" TERM; (trap "" USR1 TERM; echo tick > log; echo started; ` + ticking + `) & while :; do wait; done`).says("started")
	s.lock("true", "--no-wait").exits(1, `is held: "x"`)
	// If the time runs out before the store has answered, the lock is not known to be held.
	for timeout := 250 * time.Millisecond; ; timeout *= 2 {
		p := s.lock("true", "--timeout", timeout.String(), "--held-status", "75")
		if p.status() == 75 {
			break
		}
		p.exits(1, "lease store failed")
		check.Equal(t, "the store answers in the end", timeout < patience/4, true)
	}
	s.lock("true", "--no-wait", "--group", "other").exits(0)

	var reads atomic.Int64
	s.route(testserver.Proxy(t, s.url, func(r testserver.Request) {
		reads.Add(1)
		r.Forward()
	}))
	waiter := s.lock("touch ran")
	s.await("the waiter", func() bool { return reads.Load() > 0 })
	waiter.signal(syscall.SIGTERM)
	check.Equal(t, "a waiter's last words", waiter.exits(143), "")

	next := s.lock(quiet + " && test ! -e ran")
	holder.signal(syscall.SIGTSTP)
	holder.signal(syscall.SIGUSR1)
	holder.says("usr1").signal(syscall.SIGTERM)
	holder.exits(3)
	next.exits(0)
}

func TestLockStopsItsCommandBeforeTheLeasePassesOn(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		script string
		status int
		words  []string
	}{
		"stubborn": {`trap "echo warned" TERM; (trap "" TERM; echo tick > log; echo started; ` + ticking + `) & while :; do wait; done`, 137, []string{"warned", "lost the lock"}},
		"polite":   {`trap "exit 0" TERM; echo tick > log; echo started; ` + ticking, 1, []string{"the lock"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			var cut atomic.Bool
			s.route(testserver.Proxy(t, s.url, func(r testserver.Request) {
				if cut.Load() {
					<-r.Done
				} else {
					r.Forward()
				}
			}))
			holder := s.lock(c.script, "--lease-duration", "4s").says("started")
			s.route(s.url)
			next := s.lock(quiet)
			cut.Store(true)
			next.exits(0)
			holder.exits(c.status, c.words...)
		})
	}
}

func TestAFrozenLockIsFencedAndKillsItsCommandOnWaking(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	holder := s.lock(`trap "" TERM; echo fence $SHARDLEASE_FENCE; `+ticking, "--lease-duration", "3s").says("fence 1")
	holder.signal(syscall.SIGSTOP)
	s.lock("echo fence $SHARDLEASE_FENCE").exits(0, "fence 2")
	holder.signal(syscall.SIGCONT)
	holder.exits(137, "lost the lock")
}

func TestTryingFromANewProcessEachTimeGetsADeadHoldersLock(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	began := time.Now()
	holder := s.lock("echo started; exec sleep 30", "--lease-duration", "3s").says("started")
	holder.signal(syscall.SIGKILL)
	for tries := 1; s.lock("true", "--no-wait").status() != 0; tries++ {
		// A try that has to stay and watch would be the seventh.
		check.Equal(t, "too many tries", tries > 5 && runtime.GOOS == "linux" || tries > 30, false)
		time.Sleep(time.Second)
	}
	check.Equal(t, "the lease had run out", time.Since(began) > 3*time.Second, true)
}
