//go:build unix

package integration

import (
	"bufio"
	"crypto/tls"
	"encoding/pem"
	"io"
	"maps"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shardlease/shardlease/dynamo"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/testkafka"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
)

func newKafkaCluster(t testing.TB, k testkafka.Kafka, partitions int) *cluster {
	url, topic := testserver.DynamoDB(t), k.NewTopic(t, partitions)
	c := &cluster{
		TB: t, dynamoURL: url, command: binary(t), stream: topic.Name, table: testserver.Name(), env: testserver.Env(url, url),
		dynamo: testserver.DynamoDBClient(url), topic: topic, brokers: k.Address, shards: partitions, written: map[record]bool{},
	}
	c.store = dynamo.New(c.dynamo, dynamo.Config{Table: c.table, ReadOnly: true})
	return c
}

func (c *cluster) putKafka(key func(shard int) string, data []byte) error {
	records := make([]*kgo.Record, c.shards)
	for i := range records {
		records[i] = &kgo.Record{Partition: int32(i), Key: []byte(key(i)), Value: data}
	}
	if err := c.topic.Produce(records...); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, r := range records {
		c.written[record{strconv.Itoa(i), strconv.FormatInt(r.Offset, 10)}] = true
	}
	return nil
}

// firstLines starts a worker, and returns it with the first n lines that it prints.
func (c *cluster) firstLines(n int, flags ...string) (*process, []string) {
	lines := make(chan []string)
	p := c.startReading(func(_ *process, stdout io.ReadCloser) {
		var read []string
		for scanner := bufio.NewScanner(stdout); len(read) < n && scanner.Scan(); {
			read = append(read, scanner.Text())
		}
		lines <- read
	}, "w", flags...)
	return p, <-lines
}

func TestConsumeKafkaPrintsWholeRecordsAndResumes(t *testing.T) {
	t.Parallel()
	c := newKafkaCluster(t, testkafka.Fake(t), 1)
	at := time.Date(2026, 5, 1, 12, 0, 0, 5e6, time.UTC)
	check.OK(t, c.topic.Produce(
		&kgo.Record{Timestamp: at},
		&kgo.Record{Timestamp: at, Key: []byte{}, Value: []byte{}},
		&kgo.Record{Timestamp: at, Key: []byte{0xff}, Value: []byte("\x1b"), Headers: []kgo.RecordHeader{{Key: "h", Value: []byte{0xfe}}, {Key: "h"}}},
	))
	head, when := `{"stream":"`+c.stream+`","shard":"0","position":`, `"time":"2026-05-01T12:00:00.005Z"`
	w, lines := c.firstLines(3, "--mirror-kafka-group", "mirror")
	check.Equal(t, "lines", lines, []string{
		head + `"0","key":null,` + when + `,"data":null}`,
		head + `"1","key":"",` + when + `,"data":""}`,
		head + `"2","key_base64":"/w==","headers":[{"key":"h","value_base64":"/g=="},{"key":"h","value":null}],` + when + `,"data":"\u001b"}`,
	})
	w.drain()
	check.OK(t, c.put([]byte("next")))
	for _, flags := range [][]string{nil, {"--group", "heir", "--from-kafka-group", "mirror"}} {
		_, lines = c.firstLines(1, append(flags, "--format", "raw")...)
		check.Equal(t, "lines", lines, []string{"next"})
	}
}

func TestOddTimestampsArePrintedAndSurviveStatusExportAndImport(t *testing.T) {
	t.Parallel()
	times := map[int64]string{
		-1:              `null,"timestamp":-1`,
		-86400000:       `"1969-12-31T00:00:00Z"`,
		253402300799999: `"9999-12-31T23:59:59.999Z"`,
		// In microseconds, and in nanoseconds.
		1798859045006007:    `null,"timestamp":1798859045006007`,
		1798859045006007008: `null,"timestamp":1798859045006007008`,
	}
	k := testkafka.Fake(t)
	c := newKafkaCluster(t, k, len(times))
	for partition, millis := range slices.Collect(maps.Keys(times)) {
		k.ProduceAt(t, c.stream, int32(partition), millis)
	}
	w, lines := c.firstLines(len(times))
	for _, want := range times {
		check.Contains(t, strings.Join(lines, "\n"), `"time":`+want+",")
	}
	w.drain()
	check.Equal(t, "it logged an error", strings.Contains(w.log(), "ERROR"), false)

	exported, _, code := c.run("export", "--table", c.table)
	check.Equal(t, "exit code of export", code, 0)
	file := filepath.Join(t.TempDir(), "export.json")
	check.OK(t, os.WriteFile(file, []byte(exported), 0o600))
	_, _, code = c.run("import", "--table", c.table, "--group", "copy", file)
	check.Equal(t, "exit code of import", code, 0)
	leases := c.statusCommand("--group", "copy").Leases
	check.Equal(t, "leases", len(leases), len(times))
	for _, lease := range leases {
		check.Equal(t, "checkpoint of "+lease.Key, lease.Checkpoint, "0")
	}
}

func TestConsumeKafkaWithTLSAndSASL(t *testing.T) {
	t.Parallel()
	certified := httptest.NewTLSServer(nil) // only for its certificate
	certified.Close()
	k := testkafka.Fake(t, kfake.TLS(&tls.Config{Certificates: certified.TLS.Certificates}), kfake.EnableSASL(),
		kfake.Superuser("SCRAM-SHA-512", "reader", " pass word"), kfake.SeedTopics(1, "secret"))
	c := newKafkaCluster(t, testkafka.Fake(t), 1)
	c.stream, c.brokers = "secret", k.Address
	file := func(text string) string {
		path := filepath.Join(t.TempDir(), "file")
		check.OK(t, os.WriteFile(path, []byte(text), 0o600))
		return path
	}
	ca := file("\ufeff" + string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certified.Certificate().Raw})))
	sasl := []string{"--tls-ca", ca, "--sasl", "SCRAM-SHA-512", "--sasl-user", "reader"}
	for words, flags := range map[string][]string{
		"needs --sasl-user, and a password": sasl,
		`--sasl "gssapi"`:                   {"--sasl", "gssapi"},
		`--sasl ""`:                         {"--sasl-user", "reader"},
		"holds no PEM certificate":          {"--tls-ca", file("text")},
		"no such file":                      {"--tls-cert", ca, "--tls-key", ca + "-missing"},
		"use host:port":                     {"--brokers", "PLAINTEXT://127.0.0.1:1"},
		`"missing": it does not exist`:      append([]string{"--topic", "missing", "--sasl-password-file", file(" pass word")}, sasl...),
	} {
		_, stderr, code := c.run(append([]string{"consume", "kafka", "--topic", c.stream, "--table", c.table, "--brokers", c.brokers}, flags...)...)
		check.Contains(t, stderr, words)
		check.Equal(t, "exit code after "+stderr, code, 2)
	}
	c.start("untrusting", "--tls").awaitLog("certificate")
	c.start("from a file", append(sasl, "--sasl-password-file", file("\ufeff pass word\r\n"))...).awaitLog("took lease")
	c.env = append(c.env, "SHARDLEASE_KAFKA_PASSWORD= pass word")
	w := c.start("from the environment", append(sasl, "--group", "other")...)
	w.awaitLog("took lease")
	check.Equal(t, "the password is in the log", strings.Contains(w.log(), "pass word"), false)
}
