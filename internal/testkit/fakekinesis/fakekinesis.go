// Package fakekinesis is Kinesis in memory, served to the real SDK client, so that it
// works on fake time. Unlike the emulators it keeps to what Kinesis documents, and to
// what its users report: limits on calls and bytes, expiry, retention, paging and fan-out.
package fakekinesis

import (
	"strconv"
	"time"
)

// The name, ARN and first retention of the stream that [New] returns.
const (
	Name      = "s"
	ARN       = "arn:aws:kinesis:" + Region + ":" + AccountID + ":stream/" + Name
	Retention = 24 * time.Hour
)

// A Stream is one stream of an account. Its clock is the test's.
type Stream struct {
	*Account
	name      string
	created   time.Time
	retention time.Duration
	trimmed   time.Time // the horizon when the retention was last changed
	shards    []*shard
	byID      map[string]*shard
	sequence  int // of the latest record

	model         Model
	keyless       bool
	resumeTrimmed bool

	listings, consumerLookups rate
	consumers                 map[string]*consumer // by name
	registrations             int
	muted                     int // rises when the open connections are to fall silent
}

type shard struct {
	id       string
	index    int // in the stream's shards
	parents  []string
	children []*shard
	created  time.Time
	closed   time.Time
	runs     []run
	grown    chan struct{}

	reads, seeks rate
	meter        meter
}

// A run is so many records with the same data, which arrived together.
type run struct {
	first, count int
	arrived      time.Time
	key          string
	data         []byte
}

func (r run) last() int { return r.first + (r.count-1)*sequenceStep }

// New returns the one stream of a new account. Its shards are "0", "1" and so on.
func New(shards int) *Stream { return NewAccount(Region, AccountID).NewStream(Name, shards) }

// ARN returns the stream's ARN.
func (s *Stream) ARN() string {
	return "arn:aws:kinesis:" + s.region + ":" + s.id + ":stream/" + s.name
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

// Put appends a record.
func (s *Stream) Put(shardID string, data []byte) { s.Fill(shardID, 1, data) }

// Fill appends so many records with the same data. They take the memory of one.
func (s *Stream) Fill(shardID string, count int, data []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	added := run{first: s.sequence + sequenceStep, count: count, arrived: time.Now(), key: "key", data: data}
	if s.keyless {
		added.key = ""
	}
	s.sequence = added.last()
	sh := s.find(shardID)
	sh.runs = append(sh.runs, added)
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

// SetRetention changes how long records are kept. Raising it brings none back.
func (s *Stream) SetRetention(retention time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.trimmed = s.horizon()
	s.retention = retention
}

// SetModel changes how the shards keep readers to their bytes a second.
func (s *Stream) SetModel(model Model) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.model = model
}

// OmitKeys gives later records no partition key, as on a stream that places records by itself.
func (s *Stream) OmitKeys() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.keyless = true
}

// ResumeTrimmed makes a reader that starts from a trimmed record go on at the oldest one. Without
// it the reader's replies stay empty, and a whole retention behind. Users have seen Kinesis do both.
func (s *Stream) ResumeTrimmed() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.resumeTrimmed = true
}

func (sh *shard) wake() {
	close(sh.grown)
	sh.grown = make(chan struct{})
}

func (sh *shard) open() bool { return sh.closed.IsZero() }

// horizon returns the time before which all records are gone.
func (s *Stream) horizon() time.Time {
	if horizon := time.Now().Add(-s.retention); horizon.After(s.trimmed) {
		return horizon
	}
	return s.trimmed
}

func (s *Stream) expired(sh *shard) bool { return !sh.open() && sh.closed.Before(s.horizon()) }

func (s *Stream) find(id string) *shard {
	if sh := s.byID[id]; sh != nil && !s.expired(sh) {
		return sh
	}
	return nil
}
