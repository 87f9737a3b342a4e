package main

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/shardlease/shardlease/admin"
	"github.com/shardlease/shardlease/dynamo"
	"github.com/shardlease/shardlease/internal/logs"
	"github.com/shardlease/shardlease/refresher"
)

// groupFlags name the group that an operator's command works on.
type groupFlags struct {
	table dynamo.Config
	name  string
}

func (f *groupFlags) add(cmd *cobra.Command) {
	addTableFlags(cmd, &f.table, &f.name)
	cmd.Flags().BoolVar(&f.table.SingleWriterRegion, "single-writer-region", false, "accept a global table: workers run in one region only")
	cmd.PreRunE = refuseEmpty
}

// open returns the group. Unless it is to write, it needs only read permission.
func (f *groupFlags) open(cmd *cobra.Command, write bool) (admin.Group, error) {
	table := f.table
	table.ReadOnly = !write
	store, err := newStore(cmd.Context(), table)
	return admin.Group{Store: store, Name: f.name, Logger: logs.New(cmd.ErrOrStderr(), zap.InfoLevel)}, err
}

// carryOut shows a plan, and applies it if told to.
func carryOut(cmd *cobra.Command, plan *admin.Plan, apply bool) error {
	if err := showPlan(cmd.OutOrStdout(), plan, apply); err != nil || !apply {
		return err
	}
	if err := plan.Apply(cmd.Context()); err != nil {
		return err
	}
	_, err := fmt.Fprintf(cmd.OutOrStdout(), "\nThe %s is complete.\n", printable(plan.What))
	return err
}

// showPlan writes as it goes, because a plan can have a million changes.
func showPlan(to io.Writer, plan *admin.Plan, apply bool) error {
	from := func(change admin.Change) string { return cmp.Or(checkpointText(change.From, "(new)"), "-") }
	keyWidth, fromWidth := len("LEASE"), len("FROM")
	var notes []string
	for _, change := range plan.Changes {
		keyWidth = max(keyWidth, utf8.RuneCountInString(printable(change.Key)))
		fromWidth = max(fromWidth, utf8.RuneCountInString(from(change)))
		if change.Warning != "" {
			notes = append(notes, fmt.Sprintf("Warning for %s: %s.", printable(change.Key), printable(change.Warning)))
		}
	}
	for _, stream := range plan.Recreated {
		notes = append(notes, fmt.Sprintf("%q is not the stream of that name that the group has read, so the group starts over on it.", stream))
	}
	if !apply {
		notes = append(notes, fmt.Sprintf("Nothing was written. Add --yes for this %s, which pauses the group while it writes.", printable(plan.What)))
	}

	out := bufio.NewWriter(to) // Flush returns its first error
	row := func(key, from, to string) { fmt.Fprintf(out, "%-*s  %-*s  %s\n", keyWidth, key, fromWidth, from, to) }
	if len(plan.Changes) > 0 {
		row("LEASE", "FROM", "TO")
	}
	for _, change := range plan.Changes {
		row(printable(change.Key), from(change), cmp.Or(checkpointText(change.To, "(deleted: no such shard)"), "-"))
	}
	if len(notes) > 0 {
		fmt.Fprintf(out, "\n%s\n", strings.Join(notes, "\n"))
	}
	return out.Flush()
}

func checkpointText(c *refresher.Checkpoint, none string) string {
	switch {
	case c == nil:
		return none
	case c.AtStart() && !c.Time.IsZero():
		return c.Position + " " + c.Time.UTC().Format(time.RFC3339Nano)
	case c.SubSequence > 0:
		return fmt.Sprintf("%s.%d", printable(c.Position), c.SubSequence)
	}
	return printable(c.Position)
}
