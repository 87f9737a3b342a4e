//go:build unix

package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/shardlease/shardlease/internal/testkit/check"
)

// TestMain makes the test binary stand in for dynoxide when it is started as one, so that no test needs Rust.
func TestMain(m *testing.M) {
	if len(os.Args) < 5 || os.Args[1] != "--host" {
		m.Run()
		return
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(os.Args[2], os.Args[4]))
	if err != nil {
		panic(err)
	}
	defer listener.Close()
	time.Sleep(time.Minute)
}

func TestTheServerIsStoppedHoweverTheCommandEnds(t *testing.T) {
	for name, c := range map[string]struct {
		ending    string
		interrupt bool
		want      string
	}{
		"success":   {ending: "exit 0", want: "<nil>"},
		"failure":   {ending: "exit 3", want: "sh: exit status 3"},
		"interrupt": {ending: "exec sleep 60", interrupt: true, want: "sh: signal: interrupt"},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, interrupt := context.WithCancel(t.Context())
			defer interrupt()
			file := filepath.Join(t.TempDir(), "url")
			script := `printf %s "$SHARDLEASE_TEST_DYNAMODB" >"$0"; ` + c.ending
			result := make(chan error, 1)
			go func() { result <- run(ctx, []string{os.Args[0], "sh", "-c", script, file}) }()

			address := awaitAddress(t, file)
			if c.interrupt {
				check.Equal(t, "the server listens while the command runs", listens(address), true)
				interrupt()
			}
			check.Equal(t, "the result", fmt.Sprint(<-result), c.want)
			check.Equal(t, "the server listens afterwards", listens(address), false)
		})
	}
}

func awaitAddress(t *testing.T, file string) string {
	for start := time.Now(); time.Since(start) < time.Minute; time.Sleep(10 * time.Millisecond) {
		url, _ := os.ReadFile(file) // it is missing at first
		if len(url) > 0 {
			check.Contains(t, string(url), "http://127.0.0.1:")
			return strings.TrimPrefix(string(url), "http://")
		}
	}
	t.Fatal("the command was given no URL")
	return ""
}

func TestAServerThatEndsAtOnceIsReported(t *testing.T) {
	err := run(t.Context(), []string{"false", "true"})
	check.Equal(t, "the result", fmt.Sprint(err), "starting false: it ended with exit status 1")
}
