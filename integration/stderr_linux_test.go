package integration

import (
	"bufio"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/shardlease/shardlease/internal/testkit/check"
)

func TestAFullStandardErrorStopsNeitherWorkNorASecondSignal(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	check.OK(t, c.put([]byte("small")))

	unread, stderr, err := os.Pipe()
	check.OK(t, err)
	defer unread.Close()
	defer stderr.Close()
	check.OK(t, stderr.SetWriteDeadline(time.Now().Add(100*time.Millisecond)))
	_, err = stderr.Write(make([]byte, 2<<20))
	check.Is(t, err, os.ErrDeadlineExceeded)

	cmd := exec.CommandContext(t.Context(), c.command, "consume", "kinesis", "--stream", c.stream, "--table", c.table, "--handoff-timeout", "1h")
	cmd.Env, cmd.Stderr = c.env, stderr
	stdout, err := cmd.StdoutPipe()
	check.OK(t, err)
	check.OK(t, cmd.Start())
	lines := bufio.NewReader(stdout)
	line, err := lines.ReadString('\n')
	check.OK(t, err)
	check.Contains(t, line, "small")

	// Most of this line stays unread, so the drain cannot end.
	check.OK(t, c.put(make([]byte, 500_000)))
	_, err = lines.ReadByte()
	check.OK(t, err)
	check.OK(t, cmd.Process.Signal(syscall.SIGTERM))
	check.OK(t, cmd.Process.Signal(syscall.SIGINT))
	_ = cmd.Wait() // the exit code says it
	check.Equal(t, "exit code", cmd.ProcessState.ExitCode(), 1)
}
