package kafka

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/refresher"
)

const (
	// The client would otherwise retry an unreachable broker for half a minute.
	callTimeout = 10 * time.Second
	// After a request for metadata has failed, readers wait this long for another.
	failureStands = 200 * time.Millisecond
	metadataAge   = time.Minute
)

var topicPattern = regexp.MustCompile(`^[a-zA-Z0-9_.-]{1,249}$`)

// A Source is one topic. Its shards are named by their partition numbers, and its
// positions are offsets.
type Source struct {
	cluster *Cluster
	topic   string

	// id is the topic's id when it was opened. Fetches name it, so they never
	// read a later topic of the same name.
	id       atomic.Pointer[[16]byte]
	metadata atomic.Pointer[metadata]
	aged     atomic.Int64 // the minute in which a reader last found the metadata old
	starts   atomic.Pointer[splitStarts]
	shape    atomic.Pointer[shape] // the latest of any partition

	refreshing chan struct{} // full while a reader asks for metadata; guards the rest
	failure    error
	failedAt   time.Time
}

type metadata struct {
	asked   time.Time
	id      [16]byte
	leaders []leader // by partition
}

// Topics have no ids before Kafka 2.8.
var noID [16]byte

type leader struct{ broker, epoch int32 }

// Name implements [consumer.Source].
func (s *Source) Name() string { return s.cluster.cfg.AliasPrefix + s.topic }

// Describe implements [consumer.Source]. Kafka does not tell its time, so Now is this host's.
func (s *Source) Describe(ctx context.Context) (consumer.Stream, error) {
	if !topicPattern.MatchString(s.topic) {
		return consumer.Stream{}, fmt.Errorf("%w topic name %.300q: use 1 to 249 letters, digits, '_', '-' and '.'", refresher.ErrInvalid, s.topic)
	}
	if err := s.cluster.checkClient(); err != nil {
		return consumer.Stream{}, err
	}
	m, err := s.describe(ctx)
	if err != nil {
		return consumer.Stream{}, err
	}
	stream := consumer.Stream{Now: time.Now(), Locator: s, Mirror: s}
	if m.id != noID {
		stream.ID = base64.RawURLEncoding.EncodeToString(m.id[:]) // as Kafka's own tools print it
	}
	return stream, nil
}

func (s *Source) describe(ctx context.Context) (*metadata, error) {
	short, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	m := &metadata{asked: time.Now()}
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &s.topic}}
	reply, err := request.RequestWith(short, s.cluster.to(anyBroker))
	if errors.Is(err, context.DeadlineExceeded) {
		err = cmp.Or(s.cluster.ping(ctx), err)
	}
	if err == nil && len(reply.Topics) != 1 {
		err = fmt.Errorf("the reply has %d topics", len(reply.Topics))
	}
	if err == nil {
		err = kerr.ErrorForCode(reply.Topics[0].ErrorCode)
	}
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		return nil, fmt.Errorf("%w topic %q: it does not exist", refresher.ErrInvalid, s.topic)
	}
	if err != nil {
		return nil, s.explain("describing", err)
	}
	topic := reply.Topics[0]
	m.id, m.leaders = topic.TopicID, make([]leader, len(topic.Partitions))
	for _, p := range topic.Partitions {
		if p.Partition < 0 || int(p.Partition) >= len(m.leaders) {
			return nil, s.explain("describing", fmt.Errorf("the reply has partition %d among only %d", p.Partition, len(m.leaders)))
		}
		m.leaders[p.Partition] = leader{p.Leader, p.LeaderEpoch}
	}
	s.metadata.Store(m)
	return m, nil
}

// Open implements [consumer.Source]. Reading needs a permission that describing
// does not, so it tries a fetch.
func (s *Source) Open(ctx context.Context) error {
	m := s.metadata.Load()
	s.id.Store(&m.id)
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for partition, l := range m.leaders {
		if l.broker < 0 {
			continue
		}
		answer := s.cluster.fetch(ctx, l.broker, []want{{source: s, partition: int32(partition), epoch: -1, offset: -1}}, 0)[0]
		// Any other failure is this partition's alone, and its reader's to report.
		err := s.explain("reading", answer.err)
		if errors.Is(err, refresher.ErrDenied) || refusedForNow(err) {
			return err
		}
		break
	}
	return nil
}

// Shards implements [consumer.Source]. A broker that is behind can leave out a new partition.
func (s *Source) Shards(ctx context.Context) ([]consumer.ShardInfo, error) {
	m, err := s.describe(ctx)
	if err != nil {
		return nil, err
	}
	shards := make([]consumer.ShardInfo, len(m.leaders))
	for i := range shards {
		shards[i].ID = strconv.Itoa(i)
	}
	return shards, nil
}

// leaderOf uses metadata that was asked for after since.
func (s *Source) leaderOf(ctx context.Context, partition int32, since time.Time) (leader, error) {
	m := s.metadata.Load()
	// A leader that has been cut off from the cluster goes on answering that there is nothing new.
	if minute := time.Now().Unix() / 60; time.Since(m.asked) > metadataAge && s.aged.Swap(minute) != minute {
		_, _ = s.describe(ctx) // the old leaders stand
		m = s.metadata.Load()
	}
	if !m.asked.After(since) {
		var err error
		if m, err = s.refresh(ctx, since); err != nil {
			return leader{}, err
		}
	}
	switch {
	case s.recreated(m):
		return leader{}, fmt.Errorf("%w: topic %q", consumer.ErrRecreated, s.topic)
	case int(partition) >= len(m.leaders):
		return leader{}, kerr.UnknownTopicOrPartition
	case m.leaders[partition].broker < 0:
		return leader{}, kerr.LeaderNotAvailable
	}
	return m.leaders[partition], nil
}

func (s *Source) recreated(m *metadata) bool {
	opened := *s.id.Load()
	return opened != noID && m.id != noID && m.id != opened
}

// refresh lets the readers that wait at one time share a request, and its failure.
func (s *Source) refresh(ctx context.Context, since time.Time) (*metadata, error) {
	select {
	case s.refreshing <- struct{}{}:
		defer func() { <-s.refreshing }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if m := s.metadata.Load(); m.asked.After(since) {
		return m, nil
	}
	if time.Since(s.failedAt) < failureStands {
		return nil, s.failure
	}
	m, err := s.describe(ctx)
	if err != nil && ctx.Err() == nil {
		s.failure, s.failedAt = err, time.Now()
	}
	return m, err
}

func (s *Source) partition(shard string) (int32, error) {
	partition, err := strconv.ParseUint(shard, 10, 31)
	if err != nil {
		return 0, fmt.Errorf("%w partition %q of topic %q: it is not a number", refresher.ErrInvalid, shard, s.topic)
	}
	return int32(partition), nil
}
