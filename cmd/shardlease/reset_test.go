package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/shardlease/shardlease/admin"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/fakekinesis"
	"github.com/shardlease/shardlease/internal/testkit/testkafka"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
	"github.com/shardlease/shardlease/refresher"
	"github.com/shardlease/shardlease/refresher/memory"
)

func TestResetTakesAliases(t *testing.T) {
	kafka, store := testkafka.Fake(t), &memory.Store{}
	streams := testserver.Config("http://127.0.0.1:1")
	streams.HTTPClient = fakekinesis.New(1)
	topic := kafka.NewTopic(t, 1).Name
	for alias, starts := range map[string]string{"region=eu": "", "eu-" + topic: "0"} {
		pin := refresher.Lease{Key: alias, Progress: refresher.Progress{Fields: map[string]string{refresher.FieldStarts: starts}}}
		check.OK(t, store.Create(t.Context(), refresher.Space{Kind: refresher.Streams, Group: "default"}, pin))
	}
	f := resetFlags{
		streams: []string{"region=eu=" + fakekinesis.ARN}, topics: []string{"eu-" + topic + "=" + topic},
		brokers: brokerFlags{brokers: []string{kafka.Address}},
	}
	plan, err := f.plan(t.Context(), streams, admin.Group{Store: store}, admin.Reset{}, nil)
	check.OK(t, err)
	var keys []string
	for _, change := range plan.Changes {
		keys = append(keys, change.Key)
	}
	check.Equal(t, "leases", keys, []string{"eu-" + topic + "/0", refresher.StreamPrefix("region=eu") + "0"})

	f.topics = []string{"eu=" + topic}
	_, err = f.plan(t.Context(), streams, admin.Group{Store: store}, admin.Reset{}, nil)
	check.Contains(t, fmt.Sprint(err), "AliasPrefix")
}

func TestResumeCreatesNoRosterTable(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		request, _ := io.ReadAll(r.Body)
		status, reply := http.StatusOK, `{}`
		switch target := r.Header.Get("X-Amz-Target"); {
		case strings.HasSuffix(target, "CreateTable"):
			status, reply = testserver.Fault("AccessDeniedException")
		case strings.Contains(string(request), "misspelt"):
			status, reply = testserver.Fault("ResourceNotFoundException")
		case strings.HasSuffix(target, "DescribeTable"):
			reply = `{"Table":{"TableName":"kcl","TableStatus":"ACTIVE","KeySchema":[{"AttributeName":"leaseKey","KeyType":"HASH"}],
				"AttributeDefinitions":[{"AttributeName":"leaseKey","AttributeType":"S"}]}}`
		case strings.Contains(string(request), "ConditionExpression"):
			status, reply = testserver.Fault("ConditionalCheckFailedException")
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, reply)
	}))
	defer server.Close()
	for _, setting := range testserver.Env(server.URL, server.URL) {
		name, value, _ := strings.Cut(setting, "=")
		t.Setenv(name, value)
	}
	stdout, stderr, _ := runLine(t, "reset", "--table", "kcl", "--roster-table", "misspelt", "--resume", "--yes")
	check.Contains(t, stdout+stderr, "no unfinished reset")
}
