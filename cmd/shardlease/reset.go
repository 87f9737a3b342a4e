package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awskinesis "github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/spf13/cobra"

	"github.com/shardlease/shardlease/admin"
	"github.com/shardlease/shardlease/consumer/kafka"
	"github.com/shardlease/shardlease/consumer/kinesis"
	"github.com/shardlease/shardlease/refresher"
)

type resetFlags struct {
	group           groupFlags
	brokers         brokerFlags
	role            streamRole
	streams, topics []string
	to, shard       string
	resume, yes     bool
}

func newReset() *cobra.Command {
	var f resetFlags
	cmd := &cobra.Command{
		Use:   "reset --table T --to oldest|latest|TIME",
		Short: "Rewind a group, or skip it ahead",
		Long: `Move a group's checkpoints, across reshards, or start over on a stream that was
deleted and created again. It shows what would change, and writes only with --yes.

Running workers release their shards, wait until it is complete, and go on.
If it is interrupted they keep waiting, status says so, and --resume finishes it.
It takes all the group's streams unless you name some. Kafka topics need --brokers.
Name a stream or topic that the workers know by an alias as ALIAS=NAME.`,
		Example: `  shardlease reset --table leases --group billing --to 2026-05-01T12:00:00Z
  shardlease reset --table leases --to latest --shard orders/shardId-000000000003 --yes
  shardlease reset --table leases --to oldest --brokers localhost:9092 --yes
  shardlease reset --table leases --resume --yes`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	f.group.add(cmd)
	f.brokers.add(cmd)
	f.role.add(cmd)
	set := cmd.Flags()
	set.StringVar(&f.to, "to", "", "where to read from next: oldest, latest or an RFC 3339 time")
	set.StringVar(&f.shard, "shard", "", "reset only this shard, by its key as status shows it")
	set.StringArrayVar(&f.streams, "stream", nil, "reset this Kinesis stream, by name, ARN or ALIAS=NAME; repeat it for several")
	set.StringArrayVar(&f.topics, "topic", nil, "reset this Kafka topic, by name or ALIAS=NAME; repeat it for several")
	set.BoolVar(&f.resume, "resume", false, "finish a reset or an import that was interrupted")
	set.BoolVar(&f.yes, "yes", false, "write the changes")
	for _, flag := range []string{"to", "shard", "stream", "topic"} {
		cmd.MarkFlagsMutuallyExclusive("resume", flag)
	}
	completeWords(cmd, "to", "oldest", "latest")
	completeNothing(cmd, "shard", "stream", "topic")
	return cmd
}

func (f *resetFlags) run(cmd *cobra.Command) (err error) {
	ctx, reset := cmd.Context(), admin.Reset{Shard: f.shard}
	if !f.resume && f.to == "" {
		return usagef("give --to oldest, --to latest or --to TIME; or --resume, to finish an earlier reset")
	}
	if !f.resume {
		if reset.To, err = parseStart("to", f.to); err != nil {
			return err
		}
	}
	// Reading comes first, so that a misspelt table is not created.
	group, err := f.group.open(cmd, false)
	if err != nil {
		return err
	}
	known, err := group.Streams(ctx)
	if err != nil {
		return err
	}
	f.group.table.NoCreate = f.resume
	if group, err = f.group.open(cmd, f.yes); err != nil {
		return err
	}
	aws, err := loadAWS(ctx, f.group.table.Table)
	if err != nil {
		return err
	}
	var plan *admin.Plan
	if f.resume {
		if plan, err = group.Unfinished(ctx); err == nil && plan == nil {
			return f.resumeNothing(cmd, group)
		}
	} else {
		plan, err = f.plan(ctx, f.role.assume(aws), group, reset, known)
	}
	if err != nil {
		return err
	}
	return carryOut(cmd, plan, f.yes)
}

func (f *resetFlags) resumeNothing(cmd *cobra.Command, group admin.Group) error {
	if f.yes {
		if err := group.Withdraw(cmd.Context()); err != nil {
			return err
		}
	}
	_, err := fmt.Fprintf(cmd.OutOrStdout(), "Group %q has no unfinished reset or import. If another group is paused, name it with --group.\n", f.group.name)
	return err
}

func (f *resetFlags) plan(ctx context.Context, forStreams aws.Config, group admin.Group, reset admin.Reset, known []admin.Stream) (*admin.Plan, error) {
	if len(f.streams)+len(f.topics) == 0 {
		f.choose(known)
	}
	if len(f.streams)+len(f.topics) == 0 {
		return nil, usagef("found no stream to reset in group %q; check --group and --shard, or give --stream if the table is KCL's", f.group.name)
	}
	streams := awskinesis.NewFromConfig(forStreams)
	for _, stream := range f.streams {
		alias, name := cutAlias(stream)
		reset.Sources = append(reset.Sources, kinesis.New(streams, kinesis.Config{Stream: name, Alias: alias}))
	}
	if len(f.topics) > 0 {
		if len(f.brokers.brokers) == 0 {
			return nil, usagef("%q is a Kafka topic, so give --brokers", f.topics[0])
		}
		client, err := f.brokers.client(forStreams.Credentials)
		if err != nil {
			return nil, err
		}
		defer client.Close()
		for _, topic := range f.topics {
			alias, name := cutAlias(topic)
			prefix, fits := strings.CutSuffix(alias, name)
			if alias != "" && !fits {
				return nil, usagef("invalid --topic %q: a topic's alias is the workers' AliasPrefix and then its name", topic)
			}
			reset.Sources = append(reset.Sources, kafka.New(client, kafka.Config{AliasPrefix: prefix}).Topic(name))
		}
	}
	return group.PlanReset(ctx, reset)
}

// cutAlias reads NAME or ALIAS=NAME. Only an alias can have an equals sign of its own.
func cutAlias(text string) (alias, name string) {
	i := strings.LastIndexByte(text, '=')
	return text[:max(i, 0)], text[i+1:]
}

// choose takes all the group's streams, or the one that the shard's key names.
func (f *resetFlags) choose(known []admin.Stream) {
	if strings.Contains(f.shard, "/") {
		known = slices.DeleteFunc(known, func(stream admin.Stream) bool {
			return !strings.HasPrefix(f.shard, refresher.StreamPrefix(stream.Name))
		})
	}
	for _, stream := range known {
		if stream.Kafka {
			f.topics = append(f.topics, stream.Name)
		} else {
			f.streams = append(f.streams, stream.Name)
		}
	}
}
