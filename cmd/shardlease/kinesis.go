package main

import (
	"cmp"

	"github.com/aws/aws-sdk-go-v2/aws"
	awskinesis "github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/spf13/cobra"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/consumer/kinesis"
)

func newConsumeKinesis() *cobra.Command {
	var (
		flags   consumeFlags
		streams []string
		source  kinesis.Config
		fanOut  bool
	)
	cmd := &cobra.Command{
		Use:   "kinesis --stream S --table T",
		Short: "Consume a Kinesis stream",
		Long: `Consume Kinesis streams, and print one JSON line for each record: stream, shard,
position, key, time, and data (or data_base64 if it is not UTF-8).

` + sharingHelp,
		Example: "  shardlease consume kinesis --stream orders --table leases --group billing",
		RunE: flags.begin(func(cmd *cobra.Command, aws aws.Config, cfg consumer.Config) error {
			if fanOut || cmd.Flags().Changed("fan-out-name") {
				source.FanOut = cmp.Or(source.FanOut, cfg.Group)
			}
			client := awskinesis.NewFromConfig(flags.role.assume(aws))
			for _, source.Stream = range streams {
				cfg.Sources = append(cfg.Sources, kinesis.New(client, source))
			}
			return flags.consume(cmd, aws, cfg)
		}),
	}
	set := cmd.Flags()
	set.StringArrayVar(&streams, "stream", nil, "name or ARN of a stream; repeat it for several (required)")
	set.BoolVar(&fanOut, "fan-out", false, "read through an enhanced fan-out consumer, registering it if missing")
	set.StringVar(&source.FanOut, "fan-out-name", "", "the fan-out consumer's name, or the ARN of one that is registered (default: the group's name)")
	set.DurationVar(&source.PollEvery, "poll-every", kinesis.DefaultPollEvery, "how often to poll a busy shard that is caught up")
	set.BoolVar(&source.KeepAggregates, "keep-aggregates", false, "do not unpack KPL aggregates")
	cobra.CheckErr(cmd.MarkFlagRequired("stream"))
	flags.add(cmd)
	addKCLFlags(cmd, &flags.table, &flags.cfg.Renewal)
	return cmd
}
