package main

import (
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/spf13/cobra"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/consumer/kafka"
)

func newConsumeKafka() *cobra.Command {
	var (
		flags   consumeFlags
		brokers brokerFlags
		topics  []string
		source  kafka.Config
	)
	cmd := &cobra.Command{
		Use:   "kafka --brokers B --topic T --table T",
		Short: "Consume Kafka topics",
		Long: `Consume Kafka topics, and print one JSON line for each record: stream (the topic),
shard (the partition), position (the offset), key, headers, time and data. What
is not UTF-8 comes as key_base64 or data_base64, and a tombstone's data is null.
A timestamp that is no date comes as the number timestamp, and time is null.

` + sharingHelp,
		Example: "  shardlease consume kafka --brokers localhost:9092 --topic orders --table leases --group billing",
		RunE: flags.begin(func(cmd *cobra.Command, aws aws.Config, cfg consumer.Config) error {
			if flags.role != "" && !brokers.usesIAM() {
				return usagef("--stream-role needs --sasl %s", mskIAM)
			}
			credentials := flags.role.assume(aws).Credentials
			client, err := brokers.client(credentials)
			if err != nil {
				return err
			}
			defer client.Close()
			if brokers.usesIAM() {
				stop := keepRenewed(cmd.Context(), credentials)
				defer stop()
			}
			cluster := kafka.New(client, source)
			for _, topic := range topics {
				cfg.Sources = append(cfg.Sources, cluster.Topic(topic))
			}
			return flags.consume(cmd, aws, cfg)
		}),
	}
	brokers.add(cmd)
	set := cmd.Flags()
	set.StringArrayVar(&topics, "topic", nil, "name of a topic; repeat it for several (required)")
	set.StringVar(&source.FromGroup, "from-kafka-group", "", "start a new group at this Kafka consumer group's committed offsets")
	set.StringVar(&source.MirrorGroup, "mirror-kafka-group", "", "copy the checkpoints to this Kafka consumer group, for lag tools")
	set.BoolVar(&source.ReadUncommitted, "read-uncommitted", false, "also print the records of open and aborted transactions")
	set.StringVar(&brokers.rack, "rack", "", "this worker's rack or zone, to read from the nearest replica")
	cobra.CheckErr(cmd.MarkFlagRequired("brokers"))
	cobra.CheckErr(cmd.MarkFlagRequired("topic"))
	completeNothing(cmd, "topic", "from-kafka-group", "mirror-kafka-group", "rack")
	flags.add(cmd)
	return cmd
}
