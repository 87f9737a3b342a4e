package integration

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/testkafka"
)

// socketPair returns two ends that stand for a pipe, as Node and some shells make them.
func socketPair() (r, w *os.File, err error) {
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	return os.NewFile(uintptr(ends[0]), "r"), os.NewFile(uintptr(ends[1]), "w"), err
}

func TestLinesThatAReaderDidNotGetToArePrintedAgain(t *testing.T) {
	t.Parallel()
	for name, connect := range map[string]func() (r, w *os.File, err error){"pipe": os.Pipe, "socket": socketPair} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newKafkaCluster(t, testkafka.Fake(t), 1)
			for i := range 300 {
				check.OK(t, c.put([]byte(strconv.Itoa(i))))
			}
			r, w, err := connect()
			check.OK(t, err)
			cmd := exec.CommandContext(t.Context(), c.command, "consume", "kafka", "--topic", c.stream, "--table", c.table, "--brokers", c.brokers)
			cmd.Env, cmd.Stdout = c.env, w
			check.OK(t, cmd.Start())
			check.OK(t, w.Close())
			lines := bufio.NewScanner(r)
			for i := 0; i < 100 && lines.Scan(); i++ {
				time.Sleep(5 * time.Millisecond)
			}
			check.OK(t, r.Close())
			_ = cmd.Wait() // the exit code says it
			check.Equal(t, "exit code", cmd.ProcessState.ExitCode(), 1)

			// The reader has processed offsets 0 to 99.
			checkpoint, err := strconv.Atoi(c.status().Leases[0].Checkpoint)
			if err != nil || checkpoint > 99 {
				t.Fatalf("the checkpoint is %d: %v", checkpoint, err)
			}
		})
	}
}

func TestReaderThatGoesIsNoticedOnAnIdleStream(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	leave := make(chan struct{})
	w := c.startReading(func(_ *process, stdout io.ReadCloser) {
		<-leave
		_ = stdout.Close()
	}, "w")
	c.awaitCounts(1)
	close(leave)
	check.Equal(t, "exit code", w.exitCode(), 1)
	check.Contains(t, w.log(), "the reader has closed the output")
	check.Equal(t, "state", c.status().Leases[0].State, "free")
}
