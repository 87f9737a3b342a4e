package account

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/smithy-go"

	"github.com/shardlease/shardlease/internal/layout"
	"github.com/shardlease/shardlease/internal/pace"
)

const (
	// namePrefix begins every name, so that an IAM policy can be limited to them.
	namePrefix = "shardlease-test-"
	fanOutName = "fan-out"

	// The SDK sets no deadline of its own.
	callTimeout   = 15 * time.Second
	deleteTimeout = 3 * time.Minute
	// settleTime lets the last requests of a suite that was cut short take effect. A resource
	// whose creation was still under way would be taken for one that never existed.
	settleTime = 3 * time.Second

	notFound = "ResourceNotFoundException"
)

// resources are the tables and the stream of one run, whether or not they exist yet.
type resources struct {
	cfg     aws.Config
	dynamo  *dynamodb.Client
	kinesis *kinesis.Client

	id string
	// The store suite empties its tables, so the transaction and the fleets have one of their own.
	nativeTable, kclTable, rosterTable, fleetTable string
	stream                                         string
}

func newResources(cfg aws.Config) resources {
	return resourcesOf(cfg, strings.ToLower(rand.Text()[:12]))
}

func resourcesOf(cfg aws.Config, id string) resources {
	name := namePrefix + id
	return resources{
		cfg: cfg, dynamo: dynamodb.NewFromConfig(cfg), kinesis: kinesis.NewFromConfig(cfg),
		id: id, stream: name, fleetTable: name + "-fleet",
		nativeTable: name + "-native", kclTable: name + "-kcl", rosterTable: name + "-kcl" + layout.RosterSuffix,
	}
}

// A resource is a table or a stream, as the process that deletes it sees it.
type resource struct {
	title            string
	describe, delete func(context.Context) error
	// byHand is the command that deletes it.
	byHand string
}

func (r resources) all() []resource {
	return []resource{
		r.table(r.nativeTable), r.table(r.kclTable), r.table(r.rosterTable), r.table(r.fleetTable),
		r.streamAndConsumer(),
	}
}

func (r resources) table(name string) resource {
	return resource{
		title: "table " + name,
		describe: func(ctx context.Context) error {
			_, err := r.dynamo.DescribeTable(ctx, &dynamodb.DescribeTableInput{TableName: &name})
			return err
		},
		delete: func(ctx context.Context) error {
			_, err := r.dynamo.DeleteTable(ctx, &dynamodb.DeleteTableInput{TableName: &name})
			return err
		},
		byHand: fmt.Sprintf("aws dynamodb delete-table --region %s --table-name %s", r.cfg.Region, name),
	}
}

func (r resources) streamAndConsumer() resource {
	return resource{
		title: fmt.Sprintf("stream %s (and its consumer %s)", r.stream, fanOutName),
		describe: func(ctx context.Context) error {
			_, err := r.kinesis.DescribeStreamSummary(ctx, &kinesis.DescribeStreamSummaryInput{StreamName: &r.stream})
			return err
		},
		delete: func(ctx context.Context) error {
			in := &kinesis.DeleteStreamInput{StreamName: &r.stream, EnforceConsumerDeletion: aws.Bool(true)}
			_, err := r.kinesis.DeleteStream(ctx, in)
			return err
		},
		byHand: fmt.Sprintf("aws kinesis delete-stream --region %s --stream-name %s --enforce-consumer-deletion",
			r.cfg.Region, r.stream),
	}
}

// announce prints what will be created, and where.
func (r resources) announce(ctx context.Context) error {
	if r.cfg.Region == "" {
		return errors.New("no region is configured: set AWS_REGION")
	}
	credentials, err := r.cfg.Credentials.Retrieve(ctx)
	if err != nil {
		return fmt.Errorf("finding credentials: %w", err)
	}
	account := cmp.Or(credentials.AccountID, "of the credentials from "+credentials.Source)
	fmt.Printf("In region %s, in the account %s, this run creates and then deletes:\n", r.cfg.Region, account)
	for _, resource := range r.all() {
		fmt.Println("  " + resource.title)
	}
	for _, endpoint := range []*string{r.dynamo.Options().BaseEndpoint, r.kinesis.Options().BaseEndpoint} {
		if endpoint != nil {
			fmt.Printf("It uses the configured endpoint %s.\n", *endpoint)
		}
	}
	return nil
}

// checkUnused makes sure that nothing has one of the names yet. They are random,
// so whatever has one later was created by this run, even if the reply to that was lost.
func (r resources) checkUnused(ctx context.Context) error {
	for _, resource := range r.all() {
		err := persist(ctx, callTimeout, resource.describe)
		if err == nil {
			return fmt.Errorf("%s exists already", resource.title)
		}
		if code(err) != notFound {
			return fmt.Errorf("looking for %s: %w", resource.title, err)
		}
	}
	return nil
}

// deleteAll deletes the resources side by side, so that one which is stuck holds up no other.
// Its error names each that is left, with the command that deletes it.
func (r resources) deleteAll() error {
	all := r.all()
	failures := make([]error, len(all))
	var deletions sync.WaitGroup
	for i, resource := range all {
		deletions.Go(func() {
			err := persist(context.Background(), deleteTimeout, resource.delete)
			switch {
			case err == nil:
				fmt.Println("  deleted: " + resource.title)
			case code(err) == notFound:
				fmt.Println("  does not exist: " + resource.title)
			default:
				failures[i] = fmt.Errorf("%s: %w\n  to delete it: %s", resource.title, err, resource.byHand)
			}
		})
	}
	deletions.Wait()
	return errors.Join(failures...)
}

// persist repeats a call for as long as it fails in a way that can pass, up to a limit.
func persist(ctx context.Context, limit time.Duration, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	// Kinesis allows an account five calls a second of most operations on streams.
	backoff := pace.Backoff{Min: 500 * time.Millisecond, Max: 5 * time.Second}
	for {
		attempt, endAttempt := context.WithTimeout(ctx, callTimeout)
		err := call(attempt)
		endAttempt()
		if err == nil || !canPass(err) || !backoff.Wait(ctx) {
			return err
		}
	}
}

func canPass(err error) bool {
	switch code(err) {
	case "": // there was no answer
		return true
	case "ResourceInUseException": // it is still being created, or resharded
		return true
	case "LimitExceededException", "RequestLimitExceeded", "ThrottlingException", "ProvisionedThroughputExceededException":
		return true
	case "InternalServerError", "InternalFailure", "InternalFailureException", "ServiceUnavailable":
		return true
	}
	return false
}

func code(err error) string {
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		return api.ErrorCode()
	}
	return ""
}
