package main

import (
	"github.com/spf13/cobra"

	"github.com/shardlease/shardlease/internal/demo"
)

func newDemo() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Watch workers join, drain and crash, with no AWS and no server",
		Long: `Run the real coordinator and consumer, at their default settings, on a store and
a stream in memory. Workers join, one drains and one crashes. It takes about 20 s.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return demo.Run(cmd.Context(), cmd.OutOrStdout()) },
	}
}
