//go:build unix

package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shardlease/shardlease/dynamo"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
)

// A site is a table with no stream, and a directory for processes to work in.
type site struct {
	testing.TB
	url, table, dir string
	env             []string // for the processes started from now on
}

func newSite(t testing.TB) *site {
	s := &site{TB: t, url: testserver.DynamoDB(t), dir: t.TempDir()}
	s.table = testserver.CreateTable(t, testserver.DynamoDBClient(s.url), "leaseSpace", "leaseKey")
	s.route(s.url)
	return s
}

func (s *site) route(url string) {
	s.env = append(testserver.Env(url, url), "PATH="+os.Getenv("PATH"), "GORACE=atexit_sleep_ms=0", "TABLE="+s.table)
}

func storeAt(url, table string) *dynamo.Store {
	return dynamo.New(testserver.DynamoDBClient(url), dynamo.Config{Table: table})
}

// roleStore is the store of a process that a site has started.
func roleStore() *dynamo.Store {
	return storeAt(os.Getenv("AWS_ENDPOINT_URL_DYNAMODB"), os.Getenv("TABLE"))
}

func (s *site) command(path string, args ...string) *exec.Cmd {
	cmd := exec.Command(path, args...)
	cmd.Env, cmd.Dir = slices.Clone(s.env), s.dir
	return cmd
}

func (s *site) role(name string, env ...string) *program {
	self, err := os.Executable()
	check.OK(s, err)
	cmd := s.command(self)
	cmd.Env = append(append(cmd.Env, env...), "SHARDLEASE_TEST_ROLE="+name)
	return s.start(cmd)
}

// A program is a process whose output and log go to one file, unless they go elsewhere.
type program struct {
	*site
	cmd  *exec.Cmd
	path string
	done chan struct{}
}

func (s *site) start(cmd *exec.Cmd) *program {
	out, err := os.CreateTemp(s.dir, "output")
	check.OK(s, err)
	defer out.Close()
	if cmd.Stdout == nil {
		cmd.Stdout, cmd.Stderr = out, out
	}
	check.OK(s, cmd.Start())
	p := &program{s, cmd, filepath.Base(out.Name()), make(chan struct{})}
	go func() {
		defer close(p.done)
		_ = cmd.Wait() // the exit code says it
	}()
	s.Cleanup(func() {
		_ = cmd.Process.Kill() // it may have exited already
		<-p.done
		if out := p.output(); strings.Contains(out, "DATA RACE") || s.Failed() && out != "" {
			s.Errorf("the output of %q:\n%.2000s", cmd.Args[1:], out)
		}
	})
	return p
}

// read returns a file of the site's, or "" if there is none.
func (s *site) read(name string) string {
	text, _ := os.ReadFile(filepath.Join(s.dir, name))
	return string(text)
}

func (s *site) await(what string, done func() bool) {
	s.Helper()
	for start := time.Now(); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Since(start) > patience {
			s.Fatalf("gave up waiting for %s", what)
		}
	}
}

func (p *program) output() string { return p.read(p.path) }

func (p *program) says(words string) *program {
	p.Helper()
	p.await(words, func() bool { return strings.Contains(p.output(), words) })
	return p
}

func (p *program) signal(s syscall.Signal) { check.OK(p, p.cmd.Process.Signal(s)) }

func (p *program) status() int {
	p.Helper()
	select {
	case <-p.done:
	case <-time.After(patience):
		p.Fatalf("%q did not exit", p.cmd.Args[1:])
	}
	return p.cmd.ProcessState.ExitCode()
}

// exits waits for the process, and checks its status and that it said each of the words.
func (p *program) exits(status int, words ...string) string {
	p.Helper()
	check.Equal(p, "exit status", p.status(), status)
	check.Contains(p, p.output(), words...)
	return p.output()
}
