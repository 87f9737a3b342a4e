//go:build unix

package integration

import (
	"bufio"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/shardlease/shardlease/internal/testkit/check"
)

// A process is one running `shardlease consume`.
type process struct {
	*cluster
	id      string
	cmd     *exec.Cmd
	logPath string
	done    chan struct{}
}

// A delivery is one printed line.
type delivery struct {
	record
	Stream, Key, Data string
	Time              time.Time
	SubSequence       int    `json:"sub_sequence"`
	Binary            []byte `json:"data_base64"`

	by *process
	at time.Time
}

func (c *cluster) start(id string, flags ...string) *process {
	return c.startReading((*process).collect, id, flags...)
}

// startReading starts a worker whose output goes to read.
func (c *cluster) startReading(read func(*process, io.ReadCloser), id string, flags ...string) *process {
	p := &process{cluster: c, id: id, logPath: filepath.Join(c.TempDir(), "log"), done: make(chan struct{})}
	log, err := os.Create(p.logPath)
	check.OK(c, err)
	defer log.Close()
	args := []string{"consume", "kinesis", "--stream", c.stream, "--table", c.table, "--worker", id}
	if c.topic != nil {
		args = []string{"consume", "kafka", "--topic", c.stream, "--table", c.table, "--worker", id, "--brokers", c.brokers}
	}
	p.cmd = exec.Command(c.command, append(args, flags...)...)
	p.cmd.Env, p.cmd.Stderr = append([]string{"GORACE=atexit_sleep_ms=0"}, c.env...), log
	stdout, err := p.cmd.StdoutPipe()
	check.OK(c, err)
	check.OK(c, p.cmd.Start())
	go func() {
		defer close(p.done)
		read(p, stdout)
		_ = p.cmd.Wait() // the exit code says it
	}()
	c.Cleanup(func() {
		p.kill()
		if log := p.log(); strings.Contains(log, "DATA RACE") || c.Failed() {
			c.Errorf("the log of %s:\n%s", id, log)
		}
	})
	return p
}

func (p *process) collect(stdout io.ReadCloser) {
	for lines := bufio.NewReader(stdout); ; {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			return // kill -9 may leave half a line, which then was not handled
		}
		d := delivery{by: p, at: time.Now()}
		if err := json.Unmarshal(line, &d); err != nil {
			p.Errorf("%s printed %q: %v", p.id, line, err)
		}
		p.mu.Lock()
		p.deliveries = append(p.deliveries, d)
		p.mu.Unlock()
	}
}

func (p *process) log() string {
	text, err := os.ReadFile(p.logPath)
	check.OK(p, err)
	return string(text)
}

func (p *process) awaitLog(words string) {
	p.Helper()
	p.await(p.id+" to log "+words, func() bool { return strings.Contains(p.log(), words) })
}

func (p *process) signal(s syscall.Signal) { check.OK(p, p.cmd.Process.Signal(s)) }

func (p *process) exitCode() int {
	p.Helper()
	select {
	case <-p.done:
	case <-time.After(patience):
		p.Fatalf("%s did not exit", p.id)
	}
	return p.cmd.ProcessState.ExitCode()
}

func (p *process) drain() {
	p.Helper()
	p.signal(syscall.SIGTERM)
	check.Equal(p, "exit code of "+p.id, p.exitCode(), 0)
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // it may have exited already
	<-p.done
}
