package main

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/shardlease/shardlease/dynamo"
	"github.com/shardlease/shardlease/internal/iam"
)

func newTable() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "table",
		Short:   "Create the lease table, or print the IAM policy for it",
		Example: "  shardlease table create --table leases",
		Args:    cobra.NoArgs,
		RunE:    func(*cobra.Command, []string) error { return usagef("name a command: table create or table policy") },
	}
	cmd.AddCommand(newTableCreate(), newTablePolicy())
	return cmd
}

func newTableCreate() *cobra.Command {
	var cfg dynamo.Config
	cmd := &cobra.Command{
		Use:   "create --table T",
		Short: "Create the lease table, so that workers need no permission to",
		Long: `Create an on-demand lease table, and wait until it is ready. A table that exists
is checked and left as it is; beside a KCL table, the roster table is created.
This needs only dynamodb:DescribeTable and dynamodb:CreateTable.`,
		Example:           "  shardlease table create --table leases",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		PreRunE:           refuseEmpty,
		RunE: func(cmd *cobra.Command, _ []string) error {
			store, err := newStore(cmd.Context(), cfg)
			if err != nil {
				return err
			}
			tables, err := store.CreateTables(cmd.Context())
			for _, table := range tables {
				if err == nil {
					_, err = fmt.Fprintf(cmd.OutOrStdout(), "Table %s %s.\n", printable(table.Name), outcome(table))
				}
			}
			return err
		},
	}
	addTableNames(cmd, &cfg.Table, &cfg.RosterTable)
	cmd.Flags().BoolVar(&cfg.SingleWriterRegion, "single-writer-region", false, "accept a global table: workers run in one region only")
	return cmd
}

func outcome(table dynamo.Table) string {
	switch {
	case table.Created:
		return "was created, and is ready"
	case table.KCL:
		return "exists, with KCL's layout"
	}
	return "exists, and is ready"
}

func newTablePolicy() *cobra.Command {
	var use iam.Use
	cmd := &cobra.Command{
		Use:   "policy --table T --account ID",
		Short: "Print the least IAM policy for a worker or a reader",
		Long: `Print the least IAM policy for a worker, or with --read-only for status and the
directory. Give tables and streams as the workers are given them, by name or by
ARN. This makes no call to AWS.

With --stream-role the worker may only assume that role, which reads the streams.
Add --for-stream-role to print the role's policy.`,
		Example: `  shardlease table policy --account 123456789012 --table leases --stream orders
  shardlease table policy --account 123456789012 --table leases --msk-cluster ARN --topic orders
  shardlease table policy --account 123456789012 --table leases --read-only`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		PreRunE:           refuseEmpty,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if use.Region == "" && !strings.HasPrefix(use.Table, "arn:") {
				aws, err := loadAWS(cmd.Context(), use.Table)
				if err != nil {
					return usagef("%w, or give --region", err)
				}
				use.Region = aws.Region
			}
			policy, err := use.Policy()
			if err != nil {
				return err
			}
			out := json.NewEncoder(cmd.OutOrStdout())
			out.SetIndent("", "  ")
			return out.Encode(policy)
		},
	}
	addTableNames(cmd, &use.Table, &use.RosterTable)
	set := cmd.Flags()
	set.StringVar(&use.Account, "account", "", "the AWS account's 12 digits (required unless the table is an ARN)")
	set.StringVar(&use.Region, "region", "", "the region (default: the table ARN's, or that of the AWS configuration)")
	set.BoolVar(&use.KCL, "kcl", false, "the table has KCL's layout, and a roster table beside it")
	set.StringVar(&use.KCLWorkerTable, "kcl-worker-table", "", "KCL 3's table of worker metrics, if the workers are given it")
	set.BoolVar(&use.NoCreate, "no-create-table", false, "the tables exist, so workers need not create them")
	set.BoolVar(&use.ReadOnly, "read-only", false, "only look at groups")
	set.BoolVar(&use.LocksOnly, "locks-only", false, "only hold locks and machine ids")
	set.StringArrayVar(&use.Transactions, "transaction-table", nil, "a table that handlers write to in a commit; repeat it for several")
	set.StringArrayVar(&use.KMSKeys, "kms-key", nil, "id or ARN of a customer managed key of a stream or table; repeat it for several")
	completeNothing(cmd, "account", "region", "kcl-worker-table", "transaction-table", "kms-key")
	addSourcesToPolicy(cmd, &use)
	return cmd
}

func addSourcesToPolicy(cmd *cobra.Command, use *iam.Use) {
	set := cmd.Flags()
	set.StringArrayVar(&use.Streams, "stream", nil, "a Kinesis stream to consume; repeat it for several")
	set.BoolVar(&use.FanOut, "fan-out", false, "the streams are read through enhanced fan-out")
	set.StringVar(&use.FanOutName, "fan-out-name", "", "the fan-out consumer's name, or the ARN of one that is registered")
	set.StringVar(&use.Cluster, "msk-cluster", "", "ARN of an MSK cluster that is read with IAM")
	set.StringArrayVar(&use.Topics, "topic", nil, "a topic of that cluster to consume; repeat it for several")
	set.StringVar(&use.FromGroup, "from-kafka-group", "", "the Kafka consumer group that the workers start from")
	set.StringVar(&use.MirrorGroup, "mirror-kafka-group", "", "the Kafka consumer group that the checkpoints are copied to")
	(*streamRole)(&use.StreamRole).add(cmd)
	set.BoolVar(&use.ForStreamRole, "for-stream-role", false, "print the policy of the stream role, not of the worker")
	completeNothing(cmd, "stream", "fan-out-name", "msk-cluster", "topic", "from-kafka-group", "mirror-kafka-group")
}
