// Shardlease consumes a stream with a fleet of processes, shows who holds what,
// and demonstrates the library.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

func main() {
	ctx, drain := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		drain()
		<-signals
		fmt.Fprintln(os.Stderr, "shardlease: second signal; exiting without a handover")
		os.Exit(1)
	}()
	// A closed pipe then fails the write, which drains, instead of killing the process.
	signal.Ignore(syscall.SIGPIPE)

	if err := newRoot().ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "shardlease:", printableLines(err.Error()))
		os.Exit(1)
	}
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "shardlease",
		Short: "Share the shards of a stream among workers, through leases in DynamoDB",
		Long: `Share the shards of a stream among workers, through leases in DynamoDB.

Region, credentials and endpoints come from the standard AWS configuration,
including AWS_ENDPOINT_URL_DYNAMODB and AWS_ENDPOINT_URL_KINESIS.
Data goes to standard output, and logs to standard error.`,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.AddCommand(newConsume(), newStatus(), newDemo())
	return root
}
