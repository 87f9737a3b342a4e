package bench

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	awskinesis "github.com/aws/aws-sdk-go-v2/service/kinesis"
	"go.uber.org/zap"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/consumer/kinesis"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/fakekinesis"
	"github.com/shardlease/shardlease/refresher/memory"
)

// A catchUp is one worker with default settings, on shards whose backlog outlasts the run.
type catchUp struct {
	shards, recordSize int
	model              fakekinesis.Model
	duration           time.Duration
}

// A distant service gets each call after 5 to 10 ms, and its reply takes as long to come back.
type distant struct{ awskinesis.HTTPClient }

func (d distant) Do(request *http.Request) (*http.Response, error) {
	travel := func() { time.Sleep(5*time.Millisecond + rand.N(5*time.Millisecond)) }
	travel()
	defer travel()
	return d.HTTPClient.Do(request)
}

// A shardFlow is what the handler got from one shard, from its first batch up to its last.
// The last is left out, since the shard would have had to rest for it after the run.
type shardFlow struct {
	first, last   time.Time
	bytes, atLast int
}

func (f *shardFlow) add(batch consumer.Batch) {
	now := time.Now()
	if f.first.IsZero() {
		f.first = now
	}
	if now.After(f.last) {
		f.last, f.bytes, f.atLast = now, f.bytes+f.atLast, 0
	}
	for _, record := range batch.Records {
		f.atLast += len(record.Data) + len(record.Key)
	}
}

// run returns the slowest shard's part of its limit, and the part of all calls that were throttled.
func (c catchUp) run(t *testing.T) (ofLimit, throttled float64) {
	synctest.Test(t, func(t *testing.T) {
		stream := fakekinesis.New(c.shards)
		stream.SetModel(c.model)
		flows, data := map[string]*shardFlow{}, make([]byte, c.recordSize)
		for shard := range c.shards {
			stream.Fill(strconv.Itoa(shard), 100*fakekinesis.BytesPerSecond/c.recordSize, data)
			flows[strconv.Itoa(shard)] = &shardFlow{}
		}
		time.Sleep(time.Minute)

		client := awskinesis.New(stream.Client().Options(), func(o *awskinesis.Options) { o.HTTPClient = distant{stream} })
		var mu sync.Mutex
		cfg := consumer.Config{Store: &memory.Store{}, Source: kinesis.New(client, kinesis.Config{Stream: fakekinesis.Name})}
		cfg.Logger = zap.NewNop()
		cfg.Handler = func(_ context.Context, batch consumer.Batch) error {
			mu.Lock()
			defer mu.Unlock()
			flows[batch.Shard.ID].add(batch)
			return nil
		}
		worker, err := consumer.New(cfg)
		check.OK(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), c.duration)
		defer cancel()
		check.OK(t, worker.Run(ctx))

		ofLimit = math.Inf(1)
		for _, flow := range flows {
			seconds := max(flow.last.Sub(flow.first), c.duration/2).Seconds() // a shard that stopped early is slow
			ofLimit = min(ofLimit, float64(flow.bytes)/seconds/fakekinesis.BytesPerSecond)
		}
		throttled = float64(stream.Calls(fakekinesis.Throttled)) / float64(stream.Calls("GetRecords"))
	})
	return ofLimit, throttled
}

func (c catchUp) String() string {
	return fmt.Sprintf("%d shards, %d B, %s", c.shards, c.recordSize, c.model)
}

func TestBacklogIsReadAtTheShardsLimitWithoutThrottles(t *testing.T) {
	for _, model := range fakekinesis.Models {
		c := catchUp{shards: 1, recordSize: 50_000, model: model, duration: 6 * time.Second}
		ofLimit, throttled := c.run(t)
		if ofLimit < 0.95 || ofLimit > 1 || throttled > 0 {
			t.Errorf("%s: %.3f of the limit, and %.3f of the calls throttled", c, ofLimit, throttled)
		}
	}
}
