package main

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/shardlease/shardlease/internal/layout"
	"github.com/shardlease/shardlease/internal/testkit/check"
)

func TestOperationsPageAgreesWithTheCommandAndTheTable(t *testing.T) {
	page, err := os.ReadFile("../../docs/operations.md")
	check.OK(t, err)
	lines := regexp.MustCompile(`(?m)^shardlease ([^#\n]+)|args: \[(.+)\]`).FindAllStringSubmatch(string(page), -1)
	check.Equal(t, "found the commands", len(lines) >= 5, true)
	for _, line := range lines {
		cmd, flags, err := newRoot().Find(strings.Fields(strings.NewReplacer(",", "", `"`, "").Replace(line[1] + line[2])))
		check.OK(t, err)
		check.OK(t, cmd.ParseFlags(flags))
		check.OK(t, cmd.ValidateArgs(cmd.Flags().Args()))
		check.OK(t, cmd.ValidateRequiredFlags())
	}
	check.Contains(t, strings.Join(strings.Fields(string(page)), " "),
		`hash_key = "`+layout.AttrSpace+`" range_key = "`+layout.AttrKey+`"`,
		layout.AttrSpace+", KeyType: HASH", layout.AttrKey+", KeyType: RANGE")
}

func TestConsumeCompletesItsWords(t *testing.T) {
	for flag, want := range map[string]string{"--from": "oldest\nlatest\n:4\n", "--format": "json\nraw\n:4\n", "--metrics-addr": ":4\n"} {
		stdout, _, _ := runLine(t, "__complete", "consume", "kinesis", flag, "")
		check.Equal(t, flag, stdout, want)
	}
}
