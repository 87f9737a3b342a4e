package main

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/refresher"
)

func TestExitStatus(t *testing.T) {
	for _, c := range []struct {
		args   string
		err    error
		status int
		says   string
	}{
		{"try", nil, 0, ""},
		{"try", errors.New("broken"), 1, "shardlease: broken\n"},
		{"try", usagef("invalid --x %d", 1), 2, "shardlease: invalid --x 1\n"},
		{"try", fmt.Errorf("%w group", refresher.ErrInvalid), 2, "invalid group"},
		{"try", &exitError{status: 143}, 143, ""},
		{"nonsense", nil, 2, "unknown command"},
		{"try --nonsense", nil, 2, "See 'shardlease try --help'."},
		{"demo extra", nil, 2, "extra"},
		{"status", nil, 2, `"table" not set`},
		{"status --table=", nil, 2, "it is empty"},
		{"status --table t --json=perhaps", nil, 2, "perhaps"},
	} {
		var log strings.Builder
		root := newRoot()
		root.AddCommand(&cobra.Command{Use: "try", RunE: func(*cobra.Command, []string) error { return c.err }})
		root.SetArgs(strings.Fields(c.args))
		root.SetErr(&log)
		check.Equal(t, "status of "+c.args, execute(t.Context(), root), c.status)
		check.Contains(t, log.String(), c.says)
		check.Equal(t, "silence of "+c.args, log.Len() == 0, c.says == "")
	}
}
