package main

import (
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/spf13/cobra"

	"github.com/shardlease/shardlease/internal/creds"
	"github.com/shardlease/shardlease/internal/iam"
)

// A streamRole is the ARN of the role with which streams are read, or empty for the process's own credentials.
type streamRole string

func (r *streamRole) add(cmd *cobra.Command) {
	cmd.Flags().Var(r, "stream-role", "ARN of an IAM role to assume for Kinesis or MSK, but not for the table")
	completeNothing(cmd, "stream-role")
}

func (r *streamRole) String() string { return string(*r) }

func (*streamRole) Type() string { return "arn" }

func (r *streamRole) Set(arn string) error {
	*r = streamRole(arn)
	_, err := iam.AccountOfRole(arn)
	return err
}

// assume returns the configuration for streams. It makes no call.
func (r *streamRole) assume(cfg aws.Config) aws.Config {
	if *r == "" {
		return cfg
	}
	client := sts.NewFromConfig(cfg, sts.WithAPIOptions(addCredentialsTimeout))
	provider := stscreds.NewAssumeRoleProvider(client, r.String(), func(o *stscreds.AssumeRoleOptions) {
		o.RoleSessionName = "shardlease" // MSK lets a connection log in again only under the same name
		o.Duration = time.Hour           // the most that every role allows
	})
	cfg.Credentials = creds.RenewEarly(aws.NewCredentialsCache(provider))
	return cfg
}
