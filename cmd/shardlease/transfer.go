package main

import (
	"bytes"
	"errors"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/shardlease/shardlease/admin"
	"github.com/shardlease/shardlease/refresher"
)

func newExport() *cobra.Command {
	var (
		flags  groupFlags
		stream string
	)
	cmd := &cobra.Command{
		Use:   "export --table T",
		Short: "Print a group's checkpoints as JSON",
		Long: `Print a group's checkpoints as JSON, for import to read: as a backup, or to move
from a KCL table to a native one. This only reads.`,
		Example: `  shardlease export --table leases --group billing > billing.json
  shardlease export --table my-kcl-app --stream orders > orders.json`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			group, err := flags.open(cmd, false)
			if err != nil {
				return err
			}
			var text bytes.Buffer
			if err := group.Export(cmd.Context(), &text, stream); err != nil {
				return err
			}
			_, err = cmd.OutOrStdout().Write(printableJSON(text.Bytes()))
			return err
		},
	}
	flags.add(cmd)
	cmd.Flags().StringVar(&stream, "stream", "", "name of the stream of a single-stream KCL application, whose rows do not say")
	completeNothing(cmd, "stream")
	return cmd
}

func newImport() *cobra.Command {
	var (
		flags groupFlags
		yes   bool
	)
	cmd := &cobra.Command{
		Use:   "import --table T FILE",
		Short: "Store the checkpoints from an export",
		Long: `Store the checkpoints from an export, or with - from standard input. It checks the
whole file first, creates the table if that is missing, and replaces a lease that
is there already only with --yes. Running workers pause, as for a reset.`,
		Example: "  shardlease import --table leases --group billing billing.json",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			in := cmd.InOrStdin()
			if args[0] != "-" {
				file, err := os.Open(args[0])
				if err != nil {
					return usagef("%w", err)
				}
				defer file.Close()
				in = file
			}
			return importFrom(cmd, &flags, in, yes)
		},
	}
	flags.add(cmd)
	cmd.Flags().BoolVar(&yes, "yes", false, "replace the checkpoints that the group has")
	return cmd
}

// importFrom plans on a read-only store first, so that nothing is created unless it goes ahead.
func importFrom(cmd *cobra.Command, flags *groupFlags, in io.Reader, yes bool) error {
	file, err := admin.ReadFile(in)
	if err != nil {
		return err
	}
	plan := func(write bool) (*admin.Plan, error) {
		group, err := flags.open(cmd, write)
		if err != nil {
			return nil, err
		}
		return group.PlanImportOf(cmd.Context(), file)
	}
	p, err := plan(false)
	if errors.Is(err, refresher.ErrTable) || err == nil && (yes || !needsConsent(p)) {
		p, err = plan(true)
	}
	if err != nil {
		return err
	}
	apply := yes || !needsConsent(p)
	if err := carryOut(cmd, p, apply); err != nil || apply {
		return err
	}
	return errors.New("not imported: it would replace checkpoints, or has a warning")
}

func needsConsent(plan *admin.Plan) bool {
	return slices.ContainsFunc(plan.Changes, func(change admin.Change) bool { return change.From != nil || change.Warning != "" })
}
