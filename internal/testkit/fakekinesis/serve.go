package fakekinesis

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/shardlease/shardlease/internal/testkit/testserver"
)

// Error codes.
const (
	notFound        = "ResourceNotFoundException"
	inUse           = "ResourceInUseException"
	invalidArgument = "InvalidArgumentException"
	denied          = "AccessDeniedException"
	// Throttled is the answer to too many calls or bytes on a shard, and LimitExceeded to too many of any other call.
	Throttled     = "ProvisionedThroughputExceededException"
	LimitExceeded = "LimitExceededException"
)

// A Request holds the members of any call.
type Request struct {
	StreamName, StreamARN, NextToken          string
	ConsumerName, ConsumerARN                 string
	ShardID, ShardIterator                    string
	ShardIteratorType, StartingSequenceNumber string
	ExclusiveStartShardID                     string
	ShardFilter                               *ShardFilter
	Timestamp                                 float64
	Limit, MaxResults                         int
	StartingPosition                          StartingPosition
}

// A StartingPosition is where a reader begins.
type StartingPosition struct {
	Type, SequenceNumber string
	Timestamp            float64
}

type object = map[string]any // JSON

func marshal(value object) []byte {
	text, _ := json.Marshal(value) // it holds only strings and numbers
	return text
}

// A reply is a body, a stream of events or an error code.
type reply struct {
	body   []byte
	events io.ReadCloser
	code   string
}

var credentialPattern = regexp.MustCompile(`Credential=([^/]+)/\d+/([^/]+)/`)

// Do implements the SDK's HTTPClient.
func (a *Account) Do(r *http.Request) (*http.Response, error) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return nil, err
	}
	answer := a.answer(r, body)
	response := &http.Response{
		StatusCode: http.StatusOK, ContentLength: -1, Body: answer.events,
		Header: http.Header{"Date": {time.Now().UTC().Format(http.TimeFormat)}},
	}
	if answer.code != "" {
		var text string
		response.StatusCode, text = testserver.Fault(answer.code)
		answer.body = []byte(text)
	}
	if answer.events == nil {
		response.Body, response.ContentLength = io.NopCloser(bytes.NewReader(answer.body)), int64(len(answer.body))
	}
	return response, nil
}

// ServeHTTP serves the account over a network.
func (a *Account) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	response, err := a.Do(r)
	if err != nil {
		return
	}
	defer response.Body.Close()
	if response.ContentLength >= 0 {
		w.Header().Set("Content-Length", strconv.FormatInt(response.ContentLength, 10))
	}
	w.WriteHeader(response.StatusCode)
	for buffer := make([]byte, 32<<10); err == nil; {
		var n int
		n, err = response.Body.Read(buffer)
		_, _ = w.Write(buffer[:n]) // if the client has gone, the body ends too
		w.(http.Flusher).Flush()
	}
}

func (a *Account) answer(r *http.Request, body []byte) (answer reply) {
	var request Request
	if err := json.Unmarshal(body, &request); err != nil {
		return reply{code: "SerializationException"}
	}
	_, operation, _ := strings.Cut(r.Header.Get("X-Amz-Target"), ".")
	a.mu.Lock()
	defer a.mu.Unlock()
	a.calls[operation]++
	if a.fault != nil {
		answer.code = a.fault(operation, request)
	}
	if answer.code == "" {
		answer.code = a.checkSignature(r.Header.Get("Authorization"))
	}
	if answer.code == "" {
		answer = a.route(r.Context(), operation, request)
	}
	if answer.code != "" {
		a.calls[answer.code]++
	}
	return answer
}

func (a *Account) checkSignature(authorization string) (code string) {
	credential := credentialPattern.FindStringSubmatch(authorization)
	switch {
	case credential == nil:
		return "MissingAuthenticationTokenException"
	case a.revoked[credential[1]]:
		return "ExpiredTokenException"
	case credential[2] != a.region:
		return notFound // the call has gone to a region that has none of these streams
	}
	return ""
}

func (a *Account) route(ctx context.Context, operation string, r Request) reply {
	if operation == "DescribeStreamSummary" && !a.summaries.allow(20) {
		return reply{code: LimitExceeded}
	}
	s := a.streamOf(r)
	if s == nil {
		return reply{code: notFound}
	}
	switch operation {
	case "DescribeStreamSummary":
		return s.summarize()
	case "ListShards":
		return s.list(r)
	case "GetShardIterator":
		return s.getIterator(r)
	case "GetRecords":
		return s.getRecords(r)
	case "RegisterStreamConsumer":
		return s.registerConsumer(r)
	case "DescribeStreamConsumer":
		return s.describeConsumer(r)
	case "SubscribeToShard":
		return s.subscribe(ctx, r)
	}
	return reply{code: "UnknownOperationException"}
}

// streamOf returns nil if the request names none of the account's streams.
func (a *Account) streamOf(r Request) *Stream {
	streamARN, _, _ := strings.Cut(cmp.Or(r.StreamARN, r.ConsumerARN), "/consumer/")
	if streamARN != "" {
		_, name, _ := strings.Cut(streamARN, "/")
		if s := a.streams[name]; s != nil && s.ARN() == streamARN {
			return s
		}
		return nil
	}
	// Without an ARN, only a page token reaches beyond the caller's own account.
	if a.foreign() && r.NextToken == "" {
		return nil
	}
	var carried struct{ Stream string }
	_ = json.Unmarshal([]byte(cmp.Or(r.NextToken, r.ShardIterator)), &carried) // a request may have neither
	return a.streams[cmp.Or(r.StreamName, carried.Stream)]
}

func (s *Stream) summarize() reply {
	return reply{body: marshal(object{"StreamDescriptionSummary": object{
		"StreamARN": s.ARN(), "StreamCreationTimestamp": s.created.Unix(),
		"RetentionPeriodHours": int(s.retention.Hours()), "ConsumerCount": len(s.consumers),
	}})}
}
