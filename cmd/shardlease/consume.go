package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	awskinesis "github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/consumer/kinesis"
	"github.com/shardlease/shardlease/dynamo"
	"github.com/shardlease/shardlease/internal/logs"
	"github.com/shardlease/shardlease/renewer"
)

func newConsume() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "consume",
		Short: "Print a stream's records, sharing its shards with other workers",
		Args:  cobra.NoArgs,
		RunE:  func(*cobra.Command, []string) error { return errors.New("name a source: consume kinesis") },
	}
	cmd.AddCommand(newConsumeKinesis())
	return cmd
}

func newConsumeKinesis() *cobra.Command {
	var (
		flags  consumeFlags
		stream string
	)
	cmd := &cobra.Command{
		Use:   "kinesis --stream S --table T",
		Short: "Consume a Kinesis stream",
		Long: `Consume a Kinesis stream, and print one JSON line for each record: stream, shard,
position, key, time, and data (or data_base64 if it is not UTF-8).

Processes with the same table and group share the shards. SIGTERM or Ctrl-C
hands this one's shards over and exits; a second signal exits at once.`,
		Example: "  shardlease consume kinesis --stream orders --table leases --group billing",
		Args:    cobra.NoArgs,
		PreRunE: refuseEmpty,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := flags.config()
			if err != nil {
				return err
			}
			aws, err := loadAWS(cmd.Context())
			if err != nil {
				return err
			}
			cfg.Store = dynamo.New(dynamodb.NewFromConfig(aws), flags.table)
			cfg.Source = kinesis.New(awskinesis.NewFromConfig(aws), stream)
			return consume(cmd, cfg)
		},
	}
	cmd.Flags().StringVar(&stream, "stream", "", "name of the stream (required)")
	cobra.CheckErr(cmd.MarkFlagRequired("stream"))
	flags.add(cmd)
	return cmd
}

// consumeFlags are those that do not depend on the source.
type consumeFlags struct {
	table dynamo.Config
	cfg   consumer.Config
	from  string
}

func (f *consumeFlags) add(cmd *cobra.Command) {
	addTableFlags(cmd, &f.table, &f.cfg.Group)
	set := cmd.Flags()
	set.StringVar(&f.cfg.WorkerID, "worker", "", "this worker's id (default: host name and process id)")
	set.BoolVar(&f.cfg.Exclusive, "exclusive", false, "vouch that any earlier process with this id is dead, and take its shards at once")
	set.StringVar(&f.from, "from", "oldest", "where a new group starts: oldest, latest or an RFC 3339 time")
	set.DurationVar(&f.cfg.LeaseDuration, "lease-duration", renewer.DefaultLeaseDuration, "how long a silent worker keeps its shards")
	set.DurationVar(&f.cfg.CheckpointEvery, "checkpoint-every", consumer.DefaultCheckpointEvery, "how often to store each shard's position")
	set.IntVar(&f.cfg.MaxLeases, "max-shards", 0, "the most shards this worker reads (default: no limit)")
	set.IntVar(&f.cfg.Weight, "weight", 0, "this worker's size relative to the others, from 1 to 1000 (default 1)")
	set.BoolVar(&f.cfg.BalanceByLoad, "balance-by-load", false, "exchange shards with other workers to even out bytes a second")
	set.BoolVar(&f.table.NoCreate, "no-create-table", false, "fail if the table is missing, instead of creating it")
	set.BoolVar(&f.table.SingleWriterRegion, "single-writer-region", false, "accept a global table: workers run in one region only")
}

func (f *consumeFlags) config() (consumer.Config, error) {
	cfg := f.cfg
	// The library would take zero for its default.
	if cfg.LeaseDuration <= 0 {
		return cfg, fmt.Errorf("invalid --lease-duration %v: it is too short to renew in", cfg.LeaseDuration)
	}
	if cfg.CheckpointEvery <= 0 {
		return cfg, fmt.Errorf("invalid --checkpoint-every %v: it must be positive", cfg.CheckpointEvery)
	}
	switch f.from {
	case "oldest":
	case "latest":
		cfg.From = consumer.Latest()
	default:
		at, err := time.Parse(time.RFC3339, f.from)
		if err != nil {
			return cfg, fmt.Errorf("invalid --from %q: use oldest, latest, or a time with its zone such as 2026-05-01T12:00:00Z", f.from)
		}
		cfg.From = consumer.At(at)
	}
	return cfg, nil
}

// consume drains if the output fails, since no further record could be handled.
func consume(cmd *cobra.Command, cfg consumer.Config) error {
	ctx, drain := context.WithCancel(cmd.Context())
	defer drain()
	out := &lineWriter{w: cmd.OutOrStdout(), failed: drain}
	cfg.Handler = out.write
	cfg.Logger = logs.New(cmd.ErrOrStderr(), zap.InfoLevel)
	c, err := consumer.New(cfg)
	if err != nil {
		return err
	}
	return errors.Join(c.Run(ctx), out.failure())
}
