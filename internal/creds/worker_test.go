package creds_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	awskinesis "github.com/aws/aws-sdk-go-v2/service/kinesis"
	minidyn "github.com/truora/minidyn/server"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/consumer/kinesis"
	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/dynamo"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/fakekinesis"
	"github.com/shardlease/shardlease/internal/testkit/fakests"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
)

// A cloud is DynamoDB and Kinesis, which take only credentials that are valid.
type cloud struct {
	sts    *fakests.Server
	stream *fakekinesis.Stream

	mu     sync.Mutex
	tables http.Handler
}

func (c *cloud) Do(r *http.Request) (*http.Response, error) {
	key, _ := fakests.Signer(r)
	if _, valid := c.sts.Session(key); !valid {
		return testserver.Script(func(string, string) (int, string) { return testserver.Fault("ExpiredTokenException") }).Do(r)
	}
	if strings.HasPrefix(r.Header.Get("X-Amz-Target"), "Kinesis") {
		return c.stream.Do(r)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	reply := httptest.NewRecorder()
	c.tables.ServeHTTP(reply, r)
	return reply.Result(), nil
}

// The table and the stream have caches of their own here, so that each has to see to its own renewal.
func TestWorkerWithDefaultClientsDoesNotNoticeAnOutageAsItsSessionEnds(t *testing.T) {
	const lifetime = 2 * time.Minute
	synctest.Test(t, func(t *testing.T) {
		c := &cloud{sts: fakests.New(lifetime), stream: fakekinesis.New(1), tables: minidyn.NewServer()}
		forTable, forStream := defaultConfig(t, "assumed role", c.sts), defaultConfig(t, "web identity", c.sts)
		forTable.HTTPClient, forStream.HTTPClient = c, c
		core, warnings := observer.New(zap.WarnLevel)
		var handled atomic.Int64
		worker, err := consumer.New(consumer.Config{
			Store:   dynamo.New(dynamodb.NewFromConfig(forTable), dynamo.Config{Table: "leases"}),
			Source:  kinesis.New(awskinesis.NewFromConfig(forStream), kinesis.Config{Stream: fakekinesis.Name}),
			Options: coordinator.Options{Logger: zap.New(core)},
			Handler: func(_ context.Context, batch consumer.Batch) error {
				handled.Add(int64(len(batch.Records)))
				return nil
			},
		})
		check.OK(t, err)
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		stopped := make(chan error, 1)
		go func() { stopped <- worker.Run(ctx) }()

		time.Sleep(lifetime - time.Second)
		c.sts.SetDown(true)
		time.Sleep(15 * time.Second)
		c.stream.Put("0", []byte("tea"))
		time.Sleep(15 * time.Second)
		c.sts.SetDown(false)
		check.Equal(t, "records handled during the outage", handled.Load(), 1)
		stop()
		check.OK(t, <-stopped)
		check.Equal(t, "warnings", warnings.Len(), 0)
	})
}
