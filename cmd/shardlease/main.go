// Shardlease consumes a stream with a fleet of processes, shows who holds what,
// and demonstrates the library.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
)

// ownSignals is the annotation of a command that deals with signals itself.
const ownSignals = "ownSignals"

func main() {
	ctx, root := context.Background(), newRoot()
	if cmd, _, err := root.Find(os.Args[1:]); err != nil || cmd.Annotations[ownSignals] == "" {
		ctx = drainOnSignal(ctx)
	}
	os.Exit(execute(ctx, root))
}

func drainOnSignal(ctx context.Context) context.Context {
	ctx, drain := context.WithCancel(ctx)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		drain()
		<-signals
		// Standard error may be a full pipe.
		time.AfterFunc(100*time.Millisecond, func() { os.Exit(exitFailure) })
		fmt.Fprintln(os.Stderr, "shardlease: second signal; exiting without a handover")
		os.Exit(exitFailure)
	}()
	// A closed pipe then fails the write, which drains, instead of killing the process.
	signal.Ignore(syscall.SIGPIPE)
	return ctx
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "shardlease",
		Short: "Share the shards of a stream among workers, through leases in DynamoDB",
		Long: `Share the shards of a stream among workers, through leases in DynamoDB.

Region, credentials and endpoints come from the standard AWS configuration,
including AWS_ENDPOINT_URL_DYNAMODB and AWS_ENDPOINT_URL_KINESIS.
Data goes to standard output, and logs to standard error.
The exit status is 0 for success, 1 for a failure and 2 for bad usage.`,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.AddCommand(newConsume(), newStatus(), newReset(), newDrain(), newExport(), newImport(), newTable(), newDemo())
	root.AddCommand(unixCommands()...)
	return root
}
