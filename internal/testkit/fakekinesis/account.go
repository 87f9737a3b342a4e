package fakekinesis

import (
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/kinesis"

	"github.com/shardlease/shardlease/internal/testkit/testserver"
)

// Every caller belongs to AccountID, and [Account.Client] is for Region.
const (
	Region    = "us-east-1"
	AccountID = "123456789012"
)

// An Account is the service for one account in one region. Its streams share its limits.
type Account struct {
	region, id string

	mu      sync.Mutex // also for its streams
	streams map[string]*Stream
	calls   map[string]int
	fault   Fault
	revoked map[string]bool // access keys that have expired

	summaries, registers rate
}

// A Fault is asked about each call, and may return an error code to answer with.
type Fault func(operation string, request Request) (code string)

// NewAccount returns an account without streams. If its id is not [AccountID], callers
// may do what a resource policy can allow: read by ARN, through consumers that the owner has registered.
func NewAccount(region, id string) *Account {
	return &Account{
		region: region, id: id,
		streams: map[string]*Stream{}, calls: map[string]int{}, revoked: map[string]bool{},
	}
}

// NewStream adds a stream whose shards are "0", "1" and so on.
func (a *Account) NewStream(name string, shards int) *Stream {
	s := &Stream{Account: a, name: name, retention: Retention, consumers: map[string]*consumer{}}
	s.Recreate(shards)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.streams[name] = s
	return s
}

// Client returns a real client that talks only to a.
func (a *Account) Client() *kinesis.Client {
	cfg := testserver.Config("http://127.0.0.1:1")
	cfg.HTTPClient = a
	return kinesis.NewFromConfig(cfg)
}

// SetFault replaces the fault, or with nil removes it.
func (a *Account) SetFault(fault Fault) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.fault = fault
}

// ExpireKey ends the session that has this access key. Open subscriptions go on.
func (a *Account) ExpireKey(accessKey string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.revoked[accessKey] = true
}

// Calls returns how often an operation was called, or an error code returned.
func (a *Account) Calls(what string) int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.calls[what]
}

func (a *Account) foreign() bool { return a.id != AccountID }

// creating returns how many of the account's fan-out consumers are not active yet.
func (a *Account) creating() (count int) {
	for _, s := range a.streams {
		for _, c := range s.consumers {
			if time.Now().Before(c.active) {
				count++
			}
		}
	}
	return count
}
