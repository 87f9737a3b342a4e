package main

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/smithy-go/logging"
	"github.com/aws/smithy-go/middleware"

	"github.com/shardlease/shardlease/dynamo"
	"github.com/shardlease/shardlease/internal/creds"
	"github.com/shardlease/shardlease/internal/pace"
)

// The SDK gives a call for credentials no deadline, and makes no other while one is unanswered.
const credentialsTimeout = 30 * time.Second

// loadAWS loads the standard configuration. If that has no region, the table's ARN can give one.
func loadAWS(ctx context.Context, table string, options ...func(*config.LoadOptions) error) (aws.Config, error) {
	parsed, _ := arn.Parse(table) // a name has no region
	options = append(options,
		config.WithDefaultRegion(parsed.Region),
		config.WithLogger(logging.Nop{}),
		config.WithAPIOptions([]func(*middleware.Stack) error{addCredentialsTimeout}))
	cfg, err := config.LoadDefaultConfig(ctx, options...)
	if err != nil {
		return cfg, err
	}
	if cfg.Region == "" {
		return cfg, errors.New("no AWS region is configured; set AWS_REGION, or give the table's ARN")
	}
	cfg.APIOptions = nil // the clients that get credentials have their copy, and it is for no others
	cfg.Credentials = creds.RenewEarly(cfg.Credentials)
	return cfg, nil
}

func addCredentialsTimeout(stack *middleware.Stack) error {
	limit := func(
		ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler,
	) (middleware.InitializeOutput, middleware.Metadata, error) {
		ctx, cancel := context.WithTimeout(ctx, credentialsTimeout)
		defer cancel()
		return next.HandleInitialize(ctx, in)
	}
	return stack.Initialize.Add(middleware.InitializeMiddlewareFunc("CredentialsTimeout", limit), middleware.After)
}

// keepRenewed asks for credentials every few seconds until stop is called. Only use sets their
// renewal off, and a connection to MSK does not use them again until they are about to expire.
func keepRenewed(ctx context.Context, provider aws.CredentialsProvider) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var wg sync.WaitGroup
	wg.Go(func() {
		for pace.Sleep(ctx, 3*time.Second) {
			_, _ = provider.Retrieve(ctx) // the login that needs them reports a failure
		}
	})
	return func() {
		cancel()
		wg.Wait()
	}
}

func newStore(ctx context.Context, table dynamo.Config) (*dynamo.Store, error) {
	cfg, err := loadAWS(ctx, table.Table)
	if err != nil {
		return nil, err
	}
	return dynamo.New(dynamodb.NewFromConfig(cfg), table), nil
}
