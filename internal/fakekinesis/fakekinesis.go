// Package fakekinesis is one Kinesis stream, served in memory to the real SDK
// client, so that it works on fake time. Unlike the emulators it keeps to what
// Kinesis documents: read limits, expiry, retention, paging and fan-out.
package fakekinesis

import (
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/kinesis"

	"github.com/shardlease/shardlease/internal/testserver"
)

// The stream's name, ARN and first retention.
const (
	Name      = "s"
	ARN       = "arn:aws:kinesis:us-east-1:123456789012:stream/s"
	Retention = 24 * time.Hour
)

// A Stream is the service. Its clock is the test's.
type Stream struct {
	mu        sync.Mutex
	created   time.Time
	retention time.Duration
	shards    []*shard
	byID      map[string]*shard
	sequence  int
	calls     map[string]int
	fault     Fault

	consumerActive time.Time // zero until one is registered
	registrations  int
	muted          int // rises when the open connections are to fall silent
}

// A Fault is asked about each call, and may return an error code to answer with.
type Fault func(operation string, request Request) (code string)

type shard struct {
	id       string
	index    int // in the stream's shards
	parents  []string
	children []*shard
	created  time.Time
	records  []record
	closed   time.Time
	reads    []time.Time
	grown    chan struct{}
	lastJoin time.Time
}

type record struct {
	sequence int
	arrived  time.Time
	key      string
	data     []byte
}

// A Request holds the members of any call.
type Request struct {
	StreamName, StreamARN, NextToken, ConsumerARN string
	ShardID, ShardIterator                        string
	ShardIteratorType, StartingSequenceNumber     string
	ExclusiveStartShardID                         string
	ShardFilter                                   *ShardFilter
	Timestamp                                     float64
	Limit, MaxResults                             int
	StartingPosition                              struct {
		Type, SequenceNumber string
		Timestamp            float64
	}
}

type object = map[string]any // JSON

// New returns a stream whose shards are "0", "1" and so on.
func New(shards int) *Stream {
	s := &Stream{retention: Retention, calls: map[string]int{}}
	s.Recreate(shards)
	return s
}

// Recreate deletes the stream and creates it again.
func (s *Stream) Recreate(shards int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.created, s.shards, s.byID = time.Now(), nil, map[string]*shard{}
	for i := range shards {
		s.add(strconv.Itoa(i))
	}
}

// Client returns a real client that talks only to s.
func (s *Stream) Client() *kinesis.Client {
	cfg := testserver.Config("http://127.0.0.1:1")
	cfg.HTTPClient = s
	return kinesis.NewFromConfig(cfg)
}

// Put appends a record.
func (s *Stream) Put(shardID string, data []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sh := s.find(shardID)
	s.sequence += 10
	sh.records = append(sh.records, record{s.sequence, time.Now(), "key", data})
	sh.wake()
}

// AddShard adds a shard and closes its parents.
func (s *Stream) AddShard(id string, parents ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.add(id, parents...)
}

// Split closes a shard and adds both its children, so that no reader sees one without the other.
func (s *Stream) Split(parent, left, right string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.add(left, parent)
	s.add(right, parent)
}

func (s *Stream) add(id string, parents ...string) {
	child := &shard{id: id, index: len(s.shards), parents: parents, created: time.Now(), grown: make(chan struct{})}
	s.shards = append(s.shards, child)
	s.byID[id] = child
	for _, name := range parents {
		parent := s.byID[name]
		parent.children = append(parent.children, child)
		if parent.open() {
			parent.closed = time.Now()
		}
		parent.wake()
	}
}

// SetRetention changes how long records are kept.
func (s *Stream) SetRetention(retention time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retention = retention
}

// SetFault replaces the fault, or with nil removes it.
func (s *Stream) SetFault(fault Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault = fault
}

// Calls returns how often an operation was called, or an error code returned.
func (s *Stream) Calls(what string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls[what]
}

func (sh *shard) wake() {
	close(sh.grown)
	sh.grown = make(chan struct{})
}

func (sh *shard) open() bool { return sh.closed.IsZero() }

func (s *Stream) expired(sh *shard) bool { return !sh.open() && time.Since(sh.closed) > s.retention }

func (s *Stream) find(id string) *shard {
	if sh := s.byID[id]; sh != nil && !s.expired(sh) {
		return sh
	}
	return nil
}

// Do implements the SDK's HTTPClient.
func (s *Stream) Do(r *http.Request) (*http.Response, error) {
	var subscription io.ReadCloser
	response, err := testserver.Script(func(operation, body string) (int, string) {
		var request Request
		if err := json.Unmarshal([]byte(body), &request); err != nil {
			return testserver.Fault("SerializationException")
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.calls[operation]++
		reply, code := object{}, ""
		if s.fault != nil {
			code = s.fault(operation, request)
		}
		if code == "" && operation == "SubscribeToShard" {
			subscription, code = s.subscribe(r.Context(), request)
		} else if code == "" {
			reply, code = s.serve(operation, request)
		}
		if code != "" {
			s.calls[code]++
			return testserver.Fault(code)
		}
		text, _ := json.Marshal(reply)
		return http.StatusOK, string(text)
	}).Do(r)
	if subscription != nil {
		response.Body, response.ContentLength = subscription, -1
	}
	return response, err
}

// ServeHTTP serves the stream to other processes.
func (s *Stream) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	response, err := s.Do(r)
	if err != nil {
		return
	}
	defer response.Body.Close()
	w.WriteHeader(response.StatusCode)
	for buffer := make([]byte, 32<<10); err == nil; {
		var n int
		n, err = response.Body.Read(buffer)
		_, _ = w.Write(buffer[:n]) // if the client has gone, the body ends too
		w.(http.Flusher).Flush()
	}
}

func (s *Stream) serve(operation string, r Request) (reply object, code string) {
	if named := r.StreamName + r.StreamARN; named != "" && named != Name && named != ARN {
		return nil, "ResourceNotFoundException"
	}
	switch operation {
	case "DescribeStreamSummary":
		return object{"StreamDescriptionSummary": object{"StreamARN": ARN, "RetentionPeriodHours": int(s.retention.Hours()), "StreamCreationTimestamp": s.created.Unix()}}, ""
	case "ListShards":
		return s.list(r)
	case "GetShardIterator":
		at, code := s.seek(r.ShardID, r.ShardIteratorType, r.StartingSequenceNumber, r.Timestamp)
		return object{"ShardIterator": iterator(r.ShardID, at)}, code
	case "GetRecords":
		return s.get(r)
	}
	return s.serveConsumer(operation)
}
