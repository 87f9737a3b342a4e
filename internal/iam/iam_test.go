package iam_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	awskinesis "github.com/aws/aws-sdk-go-v2/service/kinesis"
	minidyn "github.com/truora/minidyn/server"
	"go.uber.org/zap"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/consumer/kinesis"
	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/directory"
	"github.com/shardlease/shardlease/dynamo"
	"github.com/shardlease/shardlease/internal/iam"
	"github.com/shardlease/shardlease/internal/layout"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/fakekinesis"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
	"github.com/shardlease/shardlease/landlord"
	"github.com/shardlease/shardlease/machineid"
	"github.com/shardlease/shardlease/refresher"
)

const (
	region, account = "us-east-1", "123456789012"
	tableARN        = "arn:aws:dynamodb:" + region + ":" + account + ":table/"
)

// A cloud serves DynamoDB and Kinesis in memory, and notes what each call needs by IAM's rules.
type cloud struct {
	t      *testing.T
	stream *fakekinesis.Stream
	// consumerARN, unless empty, is the one fan-out consumer that workers are given.
	consumerARN string

	mu     sync.Mutex
	tables http.Handler
	needed map[grant]bool
}

type grant struct {
	action, resource string
	inTransaction    bool
}

func newCloud(t *testing.T) *cloud {
	return &cloud{t: t, stream: fakekinesis.New(2), tables: minidyn.NewServer(), needed: map[grant]bool{}}
}

func (c *cloud) config() aws.Config {
	cfg := testserver.Config("http://127.0.0.1:1")
	cfg.HTTPClient = c
	return cfg
}

func (c *cloud) dynamo() *dynamodb.Client { return dynamodb.NewFromConfig(c.config()) }

func (c *cloud) Do(r *http.Request) (*http.Response, error) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return nil, err
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	service, operation, _ := strings.Cut(r.Header.Get("X-Amz-Target"), ".")
	c.mu.Lock()
	if strings.HasPrefix(service, "Kinesis") {
		resource := fakekinesis.ARN
		if operation == "DescribeStreamConsumer" || operation == "SubscribeToShard" {
			resource = cmp.Or(c.consumerARN, resource+"/consumer/*")
		}
		c.needed[grant{action: "kinesis:" + operation, resource: resource}] = true
		c.mu.Unlock()
		return c.stream.Do(r)
	}
	defer c.mu.Unlock()
	var request struct {
		TableName     string
		TransactItems []map[string]struct{ TableName string }
	}
	if err := json.Unmarshal(body, &request); err != nil {
		return nil, err
	}
	if request.TableName != "" {
		c.needed[grant{action: "dynamodb:" + operation, resource: tableARN + request.TableName}] = true
	}
	for _, item := range request.TransactItems {
		for kind, on := range item {
			c.needed[grant{"dynamodb:" + kind + "Item", tableARN + on.TableName, true}] = true
		}
	}
	reply := httptest.NewRecorder()
	c.tables.ServeHTTP(reply, r)
	return reply.Result(), nil
}

func (c *cloud) createTable(name, key string) {
	_, err := c.dynamo().CreateTable(c.t.Context(), &dynamodb.CreateTableInput{
		TableName: &name, BillingMode: types.BillingModePayPerRequest,
		KeySchema:            []types.KeySchemaElement{{AttributeName: &key, KeyType: types.KeyTypeHash}},
		AttributeDefinitions: []types.AttributeDefinition{{AttributeName: &key, AttributeType: types.ScalarAttributeTypeS}},
	})
	check.OK(c.t, err)
	clear(c.needed)
}

// holds checks that the policy allows every call so far, and nothing else.
func (c *cloud) holds(use iam.Use) {
	c.t.Helper()
	use.Region, use.Account = region, account
	policy, err := use.Policy()
	check.OK(c.t, err)
	granted := map[grant]bool{}
	for _, s := range policy.Statement {
		for _, action := range s.Action {
			for _, resource := range s.Resource {
				granted[grant{action, resource, s.Condition != nil}] = true
			}
		}
	}
	for need := range c.needed {
		if !granted[need] && !granted[grant{action: need.action, resource: need.resource}] {
			c.t.Errorf("the policy lacks %v", need)
		}
	}
	for g := range granted {
		if !c.needed[g] {
			c.t.Errorf("the policy grants %v, which was never used", g)
		}
	}
	clear(c.needed)
}

// work runs a worker, then a second beside it, and stops both.
func (c *cloud) work(use iam.Use) {
	store := dynamo.New(c.dynamo(), dynamo.Config{Table: use.Table, RosterTable: use.RosterTable, KCLWorkerTable: use.KCLWorkerTable, NoCreate: use.NoCreate})
	options := coordinator.Options{Logger: zap.NewNop(), Attributes: map[string]string{"zone": "a"}}
	ctx, stop := context.WithCancel(c.t.Context())
	var wg sync.WaitGroup
	for _, options.WorkerID = range []string{"a", "b"} {
		run := c.worker(use, store, options)
		wg.Go(func() {
			if err := run(ctx); err != nil {
				c.t.Error(err)
			}
		})
		c.stream.Put("0", []byte("tea"))
		time.Sleep(20 * time.Second)
	}
	stop()
	wg.Wait()
}

func (c *cloud) worker(use iam.Use, store *dynamo.Store, options coordinator.Options) (run func(context.Context) error) {
	if len(use.Streams) == 0 {
		w, err := coordinator.New(coordinator.Config{
			Store: store, Keys: []string{"k0", "k1"}, Options: options,
			Handler: func(ctx context.Context, _ *coordinator.Lease) error { <-ctx.Done(); return nil },
		})
		check.OK(c.t, err)
		return w.Run
	}
	source := kinesis.Config{Stream: use.Streams[0]}
	if use.FanOut {
		source.FanOut = cmp.Or(use.FanOutName, "c")
	}
	w, err := consumer.New(consumer.Config{
		Store: store, Source: kinesis.New(awskinesis.NewFromConfig(c.config()), source), Options: options,
		Handler: func(ctx context.Context, batch consumer.Batch) error {
			if len(use.Transactions) == 0 {
				return nil
			}
			return batch.Shard.Commit(ctx, batch.Records[len(batch.Records)-1], store.Transaction(oneOfEach(&use.Transactions[0])...))
		},
	})
	check.OK(c.t, err)
	return w.Run
}

func oneOfEach(table *string) []types.TransactWriteItem {
	key := func(id string) layout.Item { return layout.Item{"id": layout.Text(id)} }
	return []types.TransactWriteItem{
		{Put: &types.Put{TableName: table, Item: key("put")}},
		{Delete: &types.Delete{TableName: table, Key: key("delete")}},
		{Update: &types.Update{TableName: table, Key: key("update"), UpdateExpression: aws.String("SET v = :v"), ExpressionAttributeValues: layout.Item{":v": layout.Text("v")}}},
		{ConditionCheck: &types.ConditionCheck{TableName: table, Key: key("check"), ConditionExpression: aws.String("attribute_not_exists(id)")}},
	}
}

// look does all that a reader can.
func (c *cloud) look(use iam.Use) {
	ctx, store := c.t.Context(), dynamo.New(c.dynamo(), dynamo.Config{Table: use.Table, RosterTable: use.RosterTable, ReadOnly: true})
	status, err := coordinator.VerifyStatus(ctx, store, "")
	check.OK(c.t, err)
	d, err := directory.New(store, "")
	check.OK(c.t, err)
	_, err = d.Workers(ctx)
	check.OK(c.t, err)
	// minidyn ignores the removal of an owner, so the lease leads on to its worker's rows.
	_, _ = d.Holder(ctx, status.Leases[0].Key)
	for _, err := range d.Watch(ctx) {
		check.OK(c.t, err)
		break
	}
}

func TestPolicyIsExactlyWhatTheCodeCalls(t *testing.T) {
	streams := []string{fakekinesis.Name}
	for name, use := range map[string]iam.Use{
		"keys":          {},
		"existing":      {NoCreate: true},
		"polling":       {Streams: streams},
		"fan-out":       {Streams: streams, FanOut: true},
		"transactions":  {Streams: streams, Transactions: []string{"totals"}},
		"KCL":           {KCL: true, Streams: streams, KCLWorkerTable: "stats"},
		"KCL, existing": {KCL: true, RosterTable: "roster", NoCreate: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := newCloud(t)
				c.createTable("totals", "id")
				c.createTable("stats", "wid")
				if use.Table = "leases"; use.KCL {
					c.createTable(use.Table, layout.AttrKey)
				}
				if use.NoCreate {
					_, err := dynamo.New(c.dynamo(), dynamo.Config{Table: use.Table, RosterTable: use.RosterTable}).CreateTables(t.Context())
					check.OK(t, err)
					maps.DeleteFunc(c.needed, func(g grant, _ bool) bool { return strings.HasSuffix(g.action, "Table") })
					check.Equal(t, "what creating needs besides", len(c.needed), 0)
				}
				c.work(use)
				c.holds(use)
				c.look(use)
				c.holds(iam.Use{Table: use.Table, KCL: use.KCL, RosterTable: use.RosterTable, ReadOnly: true})
			})
		})
	}
}

func TestPolicyForARegisteredConsumerIsExactlyWhatTheCodeCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCloud(t)
		c.consumerARN = c.stream.RegisterAs("theirs")
		use := iam.Use{Table: "leases", Streams: []string{fakekinesis.Name}, FanOut: true, FanOutName: c.consumerARN}
		c.work(use)
		c.holds(use)
	})
}

func TestPolicyForLocksIsExactlyWhatTheyCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, ctx := newCloud(t), t.Context()
		store := dynamo.New(c.dynamo(), dynamo.Config{Table: "leases"})
		grantor, err := landlord.New(landlord.Config{Store: store})
		check.OK(t, err)
		lock, err := grantor.Acquire(ctx, landlord.Request{Name: "leader"})
		check.OK(t, err)
		_, err = grantor.List(ctx)
		check.OK(t, err)
		check.OK(t, lock.Cancel(ctx))
		id, err := machineid.Acquire(ctx, machineid.Config{Store: store, Namespace: "orders"})
		check.OK(t, err)
		check.OK(t, id.Release(ctx))
		c.holds(iam.Use{Table: "leases", LocksOnly: true})
	})
}

// A call on a rare path, which the runs above never reach, is found in the source.
func TestEveryCallInTheSourceIsInAPolicy(t *testing.T) {
	actions := []string{"dynamodb:TransactWriteItems"} // which has no action of its own
	for _, fanOut := range []bool{false, true} {
		policy, err := iam.Use{Table: "leases", Region: region, Account: account, KCL: true, Streams: []string{"s"}, FanOut: fanOut}.Policy()
		check.OK(t, err)
		for _, s := range policy.Statement {
			actions = append(actions, s.Action...)
		}
	}
	var called []string
	for _, dir := range []string{"../../dynamo", "../../consumer/kinesis"} {
		files, err := filepath.Glob(dir + "/*.go")
		check.OK(t, err)
		for _, file := range slices.DeleteFunc(files, func(name string) bool { return strings.HasSuffix(name, "_test.go") }) {
			source, err := os.ReadFile(file)
			check.OK(t, err)
			for _, input := range regexp.MustCompile(`\b(dynamodb|kinesis)\.(\w+)Input\b`).FindAllStringSubmatch(string(source), -1) {
				called = append(called, input[1]+":"+input[2])
			}
		}
	}
	check.Equal(t, "calls", slices.Compact(slices.Sorted(slices.Values(called))), slices.Compact(slices.Sorted(slices.Values(actions))))
}

func TestARNs(t *testing.T) {
	const key = "1234abcd-12ab-34cd-56ef-1234567890ab"
	foreign := "arn:aws-cn:kinesis:cn-north-1:999999999999:stream/theirs"
	policy, err := iam.Use{Table: "arn:aws-cn:dynamodb:cn-north-1:" + account + ":table/leases", Streams: []string{foreign, "ours", "ours"}, KMSKeys: []string{key}}.Policy()
	check.OK(t, err)
	check.Equal(t, "creates a table given by its ARN", slices.Contains(policy.Statement[0].Action, "dynamodb:CreateTable"), false)
	check.Equal(t, "streams", policy.Statement[1].Resource, []string{"arn:aws-cn:kinesis:cn-north-1:" + account + ":stream/ours", foreign})
	check.Equal(t, "keys", policy.Statement[2], iam.Statement{
		Sid: "Keys", Effect: "Allow", Action: []string{"kms:Decrypt"}, Resource: []string{"arn:aws-cn:kms:cn-north-1:" + account + ":key/" + key},
	})
	policy, err = iam.Use{Table: tableARN + "leases", KCL: true, RosterTable: "roster", Region: "eu-west-1"}.Policy()
	check.OK(t, err)
	check.Equal(t, "a table beside one with an ARN", policy.Statement[1].Resource, []string{tableARN + "roster"})
	policy, err = iam.Use{Table: tableARN + "leases", Streams: []string{"theirs"}, FanOutName: foreign + "/consumer/c:1"}.Policy()
	check.OK(t, err)
	check.Equal(t, "the stream of a consumer", policy.Statement[1].Resource, []string{foreign})
	for region, want := range map[string]string{"us-gov-west-1": "arn:aws-us-gov:", "cn-northwest-1": "arn:aws-cn:", "eu-west-1": "arn:aws:"} {
		policy, err := iam.Use{Table: "leases", Region: region, Account: account}.Policy()
		check.OK(t, err)
		check.Contains(t, policy.Statement[0].Resource[0], want)
	}
}

func TestBadUsesAreRefused(t *testing.T) {
	for want, change := range map[string]func(*iam.Use){
		`table "*"`:                  func(u *iam.Use) { u.Table = "*" },
		`stream "s/*"`:               func(u *iam.Use) { u.Streams = []string{"s/*"} },
		`stream "arn:`:               func(u *iam.Use) { u.Streams = []string{tableARN + "leases"} },
		`key "alias/k"`:              func(u *iam.Use) { u.KMSKeys = []string{"alias/k"} },
		`account ""`:                 func(u *iam.Use) { u.Account = "" },
		`region "*"`:                 func(u *iam.Use) { u.Region = "*" },
		"policy for locks":           func(u *iam.Use) { u.LocksOnly, u.KCL = true, true },
		"needs a stream":             func(u *iam.Use) { u.FanOut = true },
		"only a KCL table":           func(u *iam.Use) { u.RosterTable = "roster" },
		"its MSK cluster":            func(u *iam.Use) { u.Topics = []string{"t"} },
		"needs a topic":              func(u *iam.Use) { u.Cluster = clusterARN },
		`cluster "shop"`:             func(u *iam.Use) { u.Cluster, u.Topics = "shop", []string{"t"} },
		`topic "t*"`:                 func(u *iam.Use) { u.Cluster, u.Topics = clusterARN, []string{"t*"} },
		`group "*"`:                  func(u *iam.Use) { u.Cluster, u.Topics, u.MirrorGroup = clusterARN, []string{"t"}, "*" },
		`role "reader"`:              func(u *iam.Use) { u.Streams, u.StreamRole = []string{"s"}, "reader" },
		"stream or a topic":          func(u *iam.Use) { u.StreamRole = roleARN },
		"the role's ARN":             func(u *iam.Use) { u.ForStreamRole = true },
		`consumer of stream "other"`: func(u *iam.Use) { u.Streams, u.FanOutName = []string{"other"}, fakekinesis.ARN+"/consumer/c:1" },
		"read-only policy:":          func(u *iam.Use) { u.ReadOnly, u.Streams = true, []string{"s"} },
	} {
		use := iam.Use{Table: "leases", Region: region, Account: account}
		change(&use)
		_, err := use.Policy()
		check.Is(t, err, refresher.ErrInvalid, want)
	}
}

func TestAKeyIsLookedForWhereItsStreamIs(t *testing.T) {
	const key, theirs = "1234abcd-12ab-34cd-56ef-1234567890ab", "999999999999"
	for want, use := range map[string]iam.Use{
		"eu-west-1:" + theirs: {Streams: []string{"arn:aws:kinesis:eu-west-1:" + theirs + ":stream/s"}},
		"us-east-1:" + theirs: {Streams: []string{"s"}, StreamRole: "arn:aws:iam::" + theirs + ":role/reader", ForStreamRole: true},
	} {
		use.Table, use.Region, use.Account, use.KMSKeys = "leases", "us-east-1", account, []string{key}
		policy, err := use.Policy()
		check.OK(t, err)
		check.Equal(t, "keys", policy.Statement[len(policy.Statement)-1].Resource, []string{"arn:aws:kms:" + want + ":key/" + key})
	}
}
