package integration

import (
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/shardlease/shardlease/internal/testkit/check"
)

// onTerminal runs a script in a session of its own, and returns its keyboard. The screen goes to the file "screen".
func (s *site) onTerminal(script string) (*program, io.Writer) {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	check.OK(s, err)
	s.Cleanup(func() { _ = keyboard.Close() })
	check.OK(s, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	n, err := unix.IoctlGetUint32(int(keyboard.Fd()), unix.TIOCGPTN)
	check.OK(s, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", n), os.O_RDWR|syscall.O_NOCTTY, 0)
	check.OK(s, err)
	defer terminal.Close()
	screen, err := os.Create(filepath.Join(s.dir, "screen"))
	check.OK(s, err)
	go func() {
		defer screen.Close()
		_, _ = io.Copy(screen, keyboard) // it fails when the session ends
	}()
	cmd := s.command("sh", "-c", script, "sh", binary(s), "lock", "--table", s.table, "x", "--")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = terminal, terminal, terminal
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	// A background job ignores Ctrl-C and passes that on, unless it is catching it.
	caught := make(chan os.Signal, 1)
	signal.Notify(caught, os.Interrupt)
	defer signal.Stop(caught)
	return s.start(cmd), keyboard
}

func TestLockOnATerminal(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	shell, keyboard := s.onTerminal(`trap : INT
		"$@" sh -c 'echo first; exec sleep 90'; echo "status $?"
		"$@" sh -c 'read a; echo "got $a"; read b; echo "got $b"; exec sleep 90'; echo "again $?"
		read c; echo "the shell got $c"`)
	for _, step := range []struct{ keys, shown string }{
		{"", "first"}, {"\x03", "status 130"}, // Ctrl-C, while lock has the terminal
		{"one\n", "got one"}, {"\x1atwo\n", "got two"}, // Ctrl-Z does not suspend a holder
		{"\x03", "again 130"}, {"three\n", "the shell got three"},
	} {
		_, err := io.WriteString(keyboard, step.keys)
		check.OK(t, err)
		s.await(step.shown, func() bool { return strings.Contains(s.read("screen"), step.shown) })
	}
	shell.exits(0)
}

func TestTheCommandDiesWithLockAndIgnoresWhatLockIgnored(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	holder := s.start(s.command("nohup", binary(t), "lock", "--table", s.table, "x", "--", "sh", "-c", `kill -HUP $$; echo tick > log; echo started; `+ticking))
	holder.says("started").signal(syscall.SIGKILL)
	holder.status()
	s.start(s.command("sh", "-c", quiet)).exits(0)
}
