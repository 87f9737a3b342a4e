//go:build unix

package integration

import (
	"bytes"
	"fmt"
	"io"
	"net/http/httptest"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"

	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/fakekinesis"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
)

func TestWrongSettingsAreRefusedBeforeAnythingIsWritten(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	long, kcl := strings.Repeat("x", 300), testserver.CreateTable(t, c.dynamo, "leaseKey")
	for words, flags := range map[string][]string{
		"--group: it is empty":         {"--group", ""},
		"--worker: it is empty":        {"--worker", ""},
		"invalid group":                {"--group", long},
		"invalid worker id":            {"--worker", long},
		"lease duration 50ms":          {"--lease-duration", "50ms"},
		"--lease-duration 0s":          {"--lease-duration", "0s"},
		"--checkpoint-every -1s":       {"--checkpoint-every", "-1s"},
		`--from "yesterday"`:           {"--from", "yesterday"},
		"checkpoint interval 1ns":      {"--checkpoint-every", "1ns"},
		"--concurrency 0":              {"--concurrency", "0"},
		"Concurrency 10001":            {"--concurrency", "10001"},
		"BatchSize -1":                 {"--batch-size", "-1"},
		"BatchBytes 2097152":           {"--batch-bytes", "2MiB", "--read-ahead", "1MiB"},
		"BatchWait -1s":                {"--batch-wait", "-1s"},
		"such as 64MiB":                {"--read-ahead", "plenty"},
		"read-ahead of 64 bytes":       {"--read-ahead", "64"},
		"--stall-limit 0s":             {"--stall-limit", "0s"},
		"handoff timeout -1s":          {"--handoff-timeout", "-1s"},
		"weight 1001":                  {"--weight", "1001"},
		"maximum of leases -1":         {"--max-shards", "-1"},
		`--format "xml"`:               {"--format", "xml"},
		"poll interval 1ms":            {"--poll-every", "1ms"},
		"given twice":                  {"--stream", c.stream},
		"in the future":                {"--from", "2999-01-01T00:00:00Z"},
		`"missing": it does not exist`: {"--stream", "missing"},
		"invalid stream name":          {"--stream", "a b"},
		"invalid table name":           {"--table", "a b"},
		"table missing or wrong":       {"--no-create-table"},
		`key schema "id (HASH, S)"`:    {"--table", testserver.CreateTable(t, c.dynamo, "id")},
	} {
		stdout, stderr, code := c.run(append([]string{"consume", "kinesis", "--stream", c.stream, "--table", c.table}, flags...)...)
		check.Contains(t, stderr, words)
		check.Equal(t, "output", stdout, "")
		want := 2
		if strings.Contains(stderr, "table missing or wrong") {
			want = 1
		}
		check.Equal(t, "exit code after "+stderr, code, want)
	}
	_, stderr, code := c.run("status", "--table", c.table)
	check.Contains(t, stderr, "table missing or wrong", c.table)
	check.Equal(t, "exit code", code, 1)
	check.Equal(t, "leases in a KCL table", len(c.statusCommand("--table", kcl).Leases), 0)
	for _, table := range []string{c.table, kcl + "-shardlease"} {
		_, err := c.dynamo.DescribeTable(t.Context(), &dynamodb.DescribeTableInput{TableName: &table})
		check.Equal(t, table+" was not created", err != nil, true)
	}
}

func TestGroupsWithOddNamesShareATableMadeBeforehand(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	c.table = testserver.CreateTable(t, c.dynamo, "leaseSpace", "leaseKey")
	check.OK(t, c.put([]byte("too early")))
	time.Sleep(time.Second)
	from := time.Now()
	check.OK(t, c.put([]byte("héllo\n")))
	check.OK(t, c.put([]byte{0xff, 0}))
	const id = "wörker #1/~\x1b"
	all := c.start(id, "--group", "a#0#b", "--no-create-table")
	some := c.start(id, "--group", "a", "--no-create-table", "--from", from.Truncate(time.Second).Format(time.RFC3339))
	c.await("five lines", func() bool { return len(c.printed()) == 5 })

	for p, want := range map[*process][]string{all: {"too early", "héllo\n", "\xff\x00"}, some: {"héllo\n", "\xff\x00"}} {
		var got []string
		for _, d := range slices.DeleteFunc(c.printed(), func(d delivery) bool { return d.by != p }) {
			check.Equal(t, "stream, shard and key", d.Stream+" "+d.Shard+" "+d.Key, c.stream+" shardId-000000000000 0")
			check.Equal(t, "a known position and a time", c.written[d.record] && !d.Time.IsZero(), true)
			got = append(got, d.Data+string(d.Binary))
		}
		check.Equal(t, "data", got, want)
		check.Equal(t, "raw escapes in the log", strings.Contains(p.log(), "\x1b"), false)
	}
	some.drain()
	check.Equal(t, "owner", c.statusCommand("--group", "a#0#b").Leases[0].Owner, id)
	check.Equal(t, "owner", c.statusCommand("--group", "a").Leases[0].Owner, "")
	stdout, _, _ := c.run("status", "--table", c.table, "--json")
	check.Equal(t, "an unused group", stdout, `{"workers":[],"leases":[]}`+"\n")
}

func TestLatestSkipsOnlyWhatCameBeforeTheFirstStart(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	check.OK(t, c.put([]byte("before")))
	clear(c.written)
	time.Sleep(2 * time.Second) // the start is rounded down, from a date that is too
	first := c.start("a", "--from", "latest")
	c.awaitCounts(1)
	first.drain()
	check.OK(t, c.put([]byte("between")))
	time.Sleep(2 * time.Second)
	c.start("b", "--from", "latest")
	c.awaitCaughtUp()
	check.Equal(t, "lines", len(c.printed()), 1)
}

func TestSeveralStreamsAggregatesAndRawOutput(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	other := testserver.Name()
	_, err := c.kinesis.CreateStream(t.Context(), &kinesis.CreateStreamInput{StreamName: &other, ShardCount: aws.Int32(1)})
	check.OK(t, err)
	check.OK(t, c.put(fakekinesis.Aggregate("a", "b")))
	c.await("the other stream", func() bool {
		_, err := c.kinesis.PutRecord(t.Context(), &kinesis.PutRecordInput{StreamName: &other, PartitionKey: aws.String("k"), Data: []byte("c")})
		return err == nil
	})
	c.start("json", "--stream", other)
	c.await("three lines", func() bool { return len(c.printed()) == 3 })
	got := map[string]string{}
	for _, d := range c.printed() {
		got[d.Data] = fmt.Sprint(d.Stream, " ", d.Key, " ", d.SubSequence)
	}
	check.Equal(t, "lines", got, map[string]string{"a": c.stream + " inner 0", "b": c.stream + " inner 1", "c": other + " k 0"})

	raw := make(chan string)
	c.startReading(func(_ *process, stdout io.ReadCloser) {
		text, _ := io.ReadAll(io.LimitReader(stdout, 4))
		raw <- string(text)
	}, "raw", "--group", "raw", "--format", "raw")
	check.Equal(t, "raw output", <-raw, "a\nb\n")
}

func TestFanOutFlag(t *testing.T) {
	t.Parallel()
	stream := fakekinesis.New(1)
	stream.Put("0", []byte("pushed"))
	server := httptest.NewServer(stream)
	t.Cleanup(server.Close)
	c := newCluster(t, 1)
	c.stream, c.env = fakekinesis.ARN, testserver.Env(c.dynamoURL, server.URL)
	w := c.start("a", "--fan-out")
	c.await("a line", func() bool { return len(c.printed()) == 1 })
	w.drain()
	check.Equal(t, "stream and data", c.printed()[0].Stream+" "+c.printed()[0].Data, "s pushed")
	check.Equal(t, "polls", stream.Calls("GetRecords"), 0)
}

func TestRecordsThatWereNotWrittenOutAreNotCheckpointed(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	check.OK(t, c.put(bytes.Repeat([]byte("x"), 500_000))) // more than a pipe holds

	closed := c.startReading(func(_ *process, stdout io.ReadCloser) { _ = stdout.Close() }, "closed pipe")
	check.Equal(t, "exit code", closed.exitCode(), 1)
	check.Contains(t, closed.log(), "broken pipe")

	writing := make(chan struct{})
	blocked := c.startReading(func(_ *process, stdout io.ReadCloser) {
		_, _ = stdout.Read(make([]byte, 1))
		close(writing)
	}, "blocked pipe", "--checkpoint-every", "10ms")
	<-writing
	blocked.signal(syscall.SIGTERM)
	blocked.awaitLog("draining")
	blocked.signal(syscall.SIGTERM)
	check.Equal(t, "exit code", blocked.exitCode(), 1)
	check.Contains(t, blocked.log(), "second signal")

	check.Equal(t, "checkpoint", c.statusCommand().Leases[0].Checkpoint, "TRIM_HORIZON")
	c.start("blocked pipe", "--exclusive")
	c.awaitCaughtUp()
}

func TestDeletedTableIsLoggedAndStaysDeleted(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	w := c.start("a", "--lease-duration", "3s")
	c.awaitCounts(1)
	testserver.DeleteTable(t, c.dynamo, c.table)
	w.awaitLog("not in the group")
	check.Contains(t, w.log(), "ERROR", "table missing or wrong")
	time.Sleep(time.Second)
	_, err := c.dynamo.DescribeTable(t.Context(), &dynamodb.DescribeTableInput{TableName: &c.table})
	check.Equal(t, "the table is still gone", err != nil, true)
}
