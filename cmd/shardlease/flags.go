package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/shardlease/shardlease/dynamo"
	"github.com/shardlease/shardlease/internal/layout"
	"github.com/shardlease/shardlease/renewer"
)

func addTableFlags(cmd *cobra.Command, table *dynamo.Config, group *string) {
	addTableNames(cmd, &table.Table, &table.RosterTable)
	cmd.Flags().StringVar(group, "group", renewer.DefaultGroup, "group of workers that share the leases")
	completeNothing(cmd, "group")
}

func addTableNames(cmd *cobra.Command, table, rosterTable *string) {
	cmd.Flags().StringVar(table, "table", "", "name or ARN of the DynamoDB table that holds the leases (required)")
	cmd.Flags().StringVar(rosterTable, "roster-table", "", "the native table beside a KCL table (default: its name and \""+layout.RosterSuffix+"\")")
	cobra.CheckErr(cmd.MarkFlagRequired("table"))
	completeNothing(cmd, "table", "roster-table")
}

// completeNothing keeps the shell from offering file names for flags that take none.
func completeNothing(cmd *cobra.Command, flags ...string) {
	for _, flag := range flags {
		completeWords(cmd, flag)
	}
}

func completeWords(cmd *cobra.Command, flag string, words ...string) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)))
}

// refuseEmpty catches an unset shell variable, which the library would take for a default.
func refuseEmpty(cmd *cobra.Command, _ []string) (err error) {
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if flag.Value.String() == "" {
			err = errors.Join(err, fmt.Errorf("invalid --%s: it is empty", flag.Name))
		}
	})
	return err
}
