package main

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/spf13/cobra"
	"go.uber.org/zap"
	"golang.org/x/term"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/dynamo"
	"github.com/shardlease/shardlease/internal/logs"
	"github.com/shardlease/shardlease/renewer"
)

func newConsume() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "consume",
		Short: "Print a stream's records, sharing its shards with other workers",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return usagef("name a source: consume kinesis, or consume kafka")
		},
	}
	cmd.AddCommand(newConsumeKinesis(), newConsumeKafka())
	return cmd
}

const sharingHelp = `Processes with the same table and group share the shards. SIGTERM or Ctrl-C
hands this one's shards over and exits; a second signal exits at once.`

// consumeFlags are those that do not depend on the source.
type consumeFlags struct {
	table  dynamo.Config
	cfg    consumer.Config
	from   string
	format string
	export exporter
	role   streamRole
}

func (f *consumeFlags) add(cmd *cobra.Command) {
	cmd.Args, cmd.PreRunE = cobra.NoArgs, refuseEmpty
	addTableFlags(cmd, &f.table, &f.cfg.Group)
	set := cmd.Flags()
	set.StringVar(&f.cfg.WorkerID, "worker", "", "this worker's id (default: host name and process id)")
	set.BoolVar(&f.cfg.Exclusive, "exclusive", false, "vouch that any earlier process with this id is dead, and take its shards at once")
	set.StringVar(&f.from, "from", "oldest", "where a new group starts: oldest, latest or an RFC 3339 time")
	set.StringVar(&f.format, "format", "json", "json, or raw for each record's data and a newline")
	set.DurationVar(&f.cfg.LeaseDuration, "lease-duration", renewer.DefaultLeaseDuration, "how long a silent worker keeps its shards")
	set.DurationVar(&f.cfg.CheckpointEvery, "checkpoint-every", consumer.DefaultCheckpointEvery, "how often to store each shard's position")
	f.addHandling(cmd)
	set.IntVar(&f.cfg.MaxLeases, "max-shards", 0, "the most shards this worker reads (default: no limit)")
	set.IntVar(&f.cfg.Weight, "weight", 0, "this worker's size relative to the others, from 1 to 1000 (default 1)")
	set.BoolVar(&f.cfg.BalanceByLoad, "balance-by-load", false, "exchange shards with other workers to even out bytes a second")
	set.BoolVar(&f.table.NoCreate, "no-create-table", false, "fail if the table is missing, instead of creating it")
	set.BoolVar(&f.table.SingleWriterRegion, "single-writer-region", false, "accept a global table: workers run in one region only")
	f.export.addFlag(cmd)
	f.role.add(cmd)
	completeNothing(cmd, "worker", "lease-duration", "checkpoint-every", "max-shards", "weight")
	completeWords(cmd, "from", "oldest", "latest")
	completeWords(cmd, "format", "json", "raw")
}

func (f *consumeFlags) addHandling(cmd *cobra.Command) {
	set := cmd.Flags()
	set.IntVar(&f.cfg.Concurrency, "concurrency", 1, "batches of a shard to print at once; above 1 only the records of each key stay in order")
	set.IntVar(&f.cfg.BatchSize, "batch-size", 0, "the most records in a batch (default: no limit)")
	set.Var((*byteSize)(&f.cfg.BatchBytes), "batch-bytes", "the most bytes of keys, headers and data in a batch (default: no limit)")
	set.DurationVar(&f.cfg.BatchWait, "batch-wait", 0, "how long a record may wait for its batch to fill")
	f.cfg.ReadAhead = consumer.DefaultReadAhead
	set.Var((*byteSize)(&f.cfg.ReadAhead), "read-ahead", "memory for the records of all shards")
	set.DurationVar(&f.cfg.StallLimit, "stall-limit", consumer.DefaultStallLimit, "how long printing a batch may take before it counts as stalled")
	set.DurationVar(&f.cfg.HandoffTimeout, "handoff-timeout", 0, "how long a handoff waits for the output (default: 30s, or three lease durations if longer)")
	completeNothing(cmd, "concurrency", "batch-size", "batch-bytes", "batch-wait", "read-ahead", "stall-limit", "handoff-timeout")
}

func (f *consumeFlags) config() (consumer.Config, error) {
	cfg := f.cfg
	// The library would take zero for its default.
	if cfg.LeaseDuration <= 0 {
		return cfg, usagef("invalid --lease-duration %v: it is too short to renew in", cfg.LeaseDuration)
	}
	if cfg.CheckpointEvery <= 0 {
		return cfg, usagef("invalid --checkpoint-every %v: it must be positive", cfg.CheckpointEvery)
	}
	if cfg.StallLimit <= 0 {
		return cfg, usagef("invalid --stall-limit %v: it must be positive", cfg.StallLimit)
	}
	if cfg.Concurrency <= 0 {
		return cfg, usagef("invalid --concurrency %d: it must be positive", cfg.Concurrency)
	}
	if cfg.ReadAhead == 0 {
		return cfg, usagef("invalid --read-ahead 0: it must be at least 1MiB")
	}
	if f.format != "json" && f.format != "raw" {
		return cfg, usagef("invalid --format %q: use json or raw", f.format)
	}
	var err error
	cfg.From, err = parseStart("from", f.from)
	return cfg, err
}

func parseStart(flag, text string) (consumer.Start, error) {
	switch text {
	case "oldest":
		return consumer.Oldest(), nil
	case "latest":
		return consumer.Latest(), nil
	}
	at, err := time.Parse(time.RFC3339, text)
	if err != nil {
		return consumer.Start{}, usagef("invalid --%s %q: use oldest, latest, or a time with its zone such as 2026-05-01T12:00:00Z", flag, text)
	}
	return consumer.At(at), nil
}

// begin checks the flags and loads the AWS configuration, and then calls run to add the sources.
func (f *consumeFlags) begin(run func(*cobra.Command, aws.Config, consumer.Config) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, _ []string) error {
		cfg, err := f.config()
		if err != nil {
			return err
		}
		aws, err := loadAWS(cmd.Context(), f.table.Table)
		if err != nil {
			return err
		}
		return run(cmd, aws, cfg)
	}
}

// consume drains if the output fails, since no further record could be handled.
func (f *consumeFlags) consume(cmd *cobra.Command, aws aws.Config, cfg consumer.Config) error {
	ctx, drain := context.WithCancel(cmd.Context())
	defer drain()
	out := newLineWriter(cmd.OutOrStdout(), jsonLines, drain)
	if f.format == "raw" {
		if out.format = rawLines; term.IsTerminal(int(os.Stdout.Fd())) {
			out.format = terminalLines
		}
	}
	cfg.Metrics, f.table.Metrics = f.export.recorder(), f.export.recorder()
	cfg.Store = dynamo.New(dynamodb.NewFromConfig(aws), f.table)
	if end := pipeEndOf(cmd.OutOrStdout()); end == nil {
		cfg.Handler = out.write
	} else {
		stop := out.usePipe(ctx, end, &cfg)
		defer stop()
	}
	cfg.Logger = logs.New(cmd.ErrOrStderr(), zap.InfoLevel)
	c, err := consumer.New(cfg)
	if err != nil {
		return err
	}
	return f.export.during(c, cfg.Logger, func() error { return errors.Join(c.Run(ctx), out.failure()) })
}
