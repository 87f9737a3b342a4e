//go:build linux && bench

package integration

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/config"
	awskinesis "github.com/aws/aws-sdk-go-v2/service/kinesis"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/internal/bench"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/fakekinesis"
)

func init() {
	roles["library"] = func() error {
		cfg, _, err := libraryConfig()
		cfg.Handler = func(context.Context, consumer.Batch) error { return nil }
		return runConsumer(cfg, err)
	}
	roles["bare"] = runBare
}

// runBare reads every shard five times a second, and does nothing with the records.
func runBare() error {
	ctx := context.Background()
	aws, err := config.LoadDefaultConfig(ctx)
	if err != nil {
		return err
	}
	client := awskinesis.NewFromConfig(aws)
	listed, err := client.ListShards(ctx, &awskinesis.ListShardsInput{StreamName: &os.Args[4]})
	if err != nil {
		return err
	}
	failed := make(chan error)
	for _, shard := range listed.Shards {
		go func() {
			for range time.Tick(200 * time.Millisecond) {
				if _, err := client.GetRecords(ctx, &awskinesis.GetRecordsInput{ShardIterator: shard.ShardId}); err != nil {
					failed <- err
				}
			}
		}()
	}
	return <-failed
}

// A canned stream has an endless backlog of one record, and counts how many it has sent.
type canned struct {
	*fakekinesis.Stream
	data    []byte
	perPage int
	served  atomic.Int64
	pages   sync.Map
}

func (c *canned) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !strings.HasSuffix(r.Header.Get("X-Amz-Target"), ".GetRecords") {
		c.Stream.ServeHTTP(w, r)
		return
	}
	request := struct{ Limit int }{10_000}
	_ = json.NewDecoder(r.Body).Decode(&request) // the client may have been killed
	n := min(request.Limit, c.perPage)
	page, made := c.pages.Load(n)
	if !made {
		record := fmt.Sprintf(`{"ApproximateArrivalTimestamp":%d.123,"Data":%q,"PartitionKey":"customer-0123456789","SequenceNumber":"4959%052d"}`,
			time.Now().Unix(), base64.StdEncoding.EncodeToString(c.data), 1)
		page = []byte(`{"MillisBehindLatest":60000,"NextShardIterator":"i","Records":[` + strings.Join(slices.Repeat([]string{record}, n), ",") + "]}")
		c.pages.Store(n, page)
	}
	w.Header().Set("Content-Length", strconv.Itoa(len(page.([]byte))))
	if _, err := w.Write(page.([]byte)); err == nil {
		c.served.Add(int64(n))
	}
}

// text is JSON, as most records are, so the command has quotes to escape.
func text(size int) []byte {
	var b []byte
	for len(b) < size {
		b = fmt.Appendf(b, `{"order":"%016x","amount":%d},`, rand.Uint64(), rand.N(100_000))
	}
	return b[:size]
}

func startCanned(t *testing.T, role string, shards int, data []byte, pageBytes int) (*process, *canned) {
	stream := &canned{Stream: fakekinesis.New(shards), data: data, perPage: max(pageBytes/len(data), 1)}
	server := httptest.NewServer(stream)
	t.Cleanup(server.Close)
	c := newCannedCluster(t, server.URL)
	if role != "command" {
		c.as(role)
	}
	return c.startReading(func(_ *process, stdout io.ReadCloser) { _, _ = io.Copy(io.Discard, stdout) }, "w"), stream
}

func (p *process) cpu() (used time.Duration) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", p.cmd.Process.Pid))
	for _, thread := range threads {
		var nanos int64
		text, _ := os.ReadFile(thread)
		_, _ = fmt.Sscan(string(text), &nanos) // a thread that has gone counts nothing
		used += time.Duration(nanos)
	}
	return used
}

func TestBenchThroughput(t *testing.T) {
	for _, kind := range []struct {
		name string
		data []byte
	}{
		{"100 B", text(100)}, {"1 KB", text(1000)}, {"1 MB", text(1_000_000)},
		{"aggregates of 200 x 100 B", fakekinesis.Aggregate(slices.Repeat([]string{string(text(100))}, 200)...)},
	} {
		for _, shards := range []int{1, 500} {
			rates := map[string]float64{}
			for _, role := range []string{"bare", "library", "command"} {
				t.Run(role, func(t *testing.T) {
					// A reply holds a second of a full shard.
					p, stream := startCanned(t, role, shards, kind.data, 1<<20)
					for stream.served.Load() < 2 {
						time.Sleep(100 * time.Millisecond)
					}
					time.Sleep(time.Second + time.Duration(shards)*5*time.Millisecond)
					served, used := stream.served.Load(), p.cpu()
					time.Sleep(4 * time.Second)
					rates[role] = float64(stream.served.Load()-served) / (p.cpu() - used).Seconds()
				})
			}
			bench.Row(fmt.Sprintf("Records for each CPU second: %s, %d shards", kind.name, shards), measured, "0.95x",
				fmt.Sprintf("library %.2fx, command %.2fx the bare loop's %.0f", rates["library"]/rates["bare"], rates["command"]/rates["bare"], rates["bare"]))
		}
	}
}

func TestBenchLatency(t *testing.T) {
	for every, target := range map[string]string{"500ms": "p99 600 ms", "200ms": "p99 300 ms"} {
		t.Run(every, func(t *testing.T) {
			c := newCluster(t, 1)
			c.start("w", "--poll-every", every)
			c.awaitCounts(1)
			stop := c.repeat(10*time.Millisecond, func() error { return c.put([]byte(time.Now().Format(time.RFC3339Nano))) })
			time.Sleep(15 * time.Second)
			stop()
			c.awaitCaughtUp()
			var delays []time.Duration
			for _, d := range c.printed() {
				put, err := time.Parse(time.RFC3339Nano, d.Data)
				check.OK(t, err)
				delays = append(delays, d.at.Sub(put))
			}
			bench.Row("From put to printed line, polling every "+every, measured, target, bench.P99(delays))
		})
	}
}
