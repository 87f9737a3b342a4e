package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/spf13/cobra"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/dynamo"
)

func newStatus() *cobra.Command {
	var (
		table  = dynamo.Config{ReadOnly: true}
		group  string
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "status --table T",
		Short: "Show a group's workers and leases",
		Long: `Show a group's workers and leases as they are stored. A dead worker looks active
until another has ended it. This only reads.`,
		Example: "  shardlease status --table leases --group billing --json",
		Args:    cobra.NoArgs,
		PreRunE: refuseEmpty,
		RunE: func(cmd *cobra.Command, _ []string) error {
			aws, err := loadAWS(cmd.Context())
			if err != nil {
				return err
			}
			status, err := coordinator.ReadStatus(cmd.Context(), dynamo.New(dynamodb.NewFromConfig(aws), table), group)
			if err != nil {
				return err
			}
			if asJSON {
				return printStatusJSON(cmd.OutOrStdout(), status)
			}
			return printStatus(cmd.OutOrStdout(), group, status)
		},
	}
	addTableFlags(cmd, &table, &group)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func printStatusJSON(w io.Writer, status coordinator.Status) error {
	text, err := json.Marshal(status)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(w, "%s\n", printableJSON(text))
	return err
}

func printStatus(w io.Writer, group string, status coordinator.Status) error {
	if len(status.Workers)+len(status.Leases) == 0 {
		_, err := fmt.Fprintf(w, "Group %q has no workers and no leases in this table.\n", group)
		return err
	}
	var text strings.Builder
	text.WriteString("WORKER\tSTATE\tLEASES\n")
	for _, worker := range status.Workers {
		fmt.Fprintf(&text, "%s\t%s\t%d\n", printable(worker.ID), printable(worker.State), worker.Leases)
	}
	text.WriteString("\nLEASE\tOWNER\tSTATE\tCHECKPOINT\n")
	for _, lease := range status.Leases {
		fmt.Fprintf(&text, "%s\t%s\t%s\t%s", printable(lease.Key), cmp.Or(printable(lease.Owner), "-"), lease.State, cmp.Or(printable(lease.Checkpoint), "-"))
		if lease.Detail != "" {
			fmt.Fprintf(&text, "  (%s)", printable(lease.Detail))
		}
		text.WriteByte('\n')
	}
	columns := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if _, err := io.WriteString(columns, text.String()); err != nil {
		return err
	}
	return columns.Flush()
}
