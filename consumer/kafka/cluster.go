// Package kafka is the [consumer.Source] for Kafka topics, on a franz-go client.
// Each partition is a shard, and Kafka's own consumer groups play no part.
//
// It sends its own fetch requests through the client, so that each partition is
// read only as fast as its handler goes, and no offset is ever reset in silence.
package kafka

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/shardlease/shardlease/refresher"
)

// Config describes how to read a cluster. The zero value is right for most.
type Config struct {
	// FromGroup names a Kafka consumer group to take over from. A new group starts
	// at its committed offsets, and at [consumer.Config.From] where it has none.
	FromGroup string
	// MirrorGroup names a Kafka consumer group to copy the checkpoints to, for
	// tools that show lag. It must have no members.
	MirrorGroup string
	// ReadUncommitted also delivers the records of open and aborted transactions.
	ReadUncommitted bool
	// AliasPrefix goes before each topic's name in the group. Set it only to consume
	// topics that have the same name in two clusters.
	AliasPrefix string
}

const maxUnpacking = 2

// A Cluster gives the sources of one Kafka cluster, which share their fetches.
type Cluster struct {
	client *kgo.Client
	cfg    Config
	// unpacking has a token for each batch that is being decompressed. Its size is
	// not known until then, so it is outside the worker's budget.
	unpacking chan struct{}
	logins    logins

	mu       sync.Mutex
	fetchers map[int32]*fetcher // by broker
}

// New returns a cluster. It makes no calls. The client must not consume by
// itself or serve another Cluster, though it may produce; its options for connecting apply, and kgo.Rack.
// Close it once the consumer has stopped.
func New(client *kgo.Client, cfg Config) *Cluster {
	return &Cluster{
		client:    client,
		cfg:       cfg,
		unpacking: make(chan struct{}, maxUnpacking),
		logins:    logins{refused: map[route]*refusal{}},
		fetchers:  map[int32]*fetcher{},
	}
}

// Topic returns the source of one topic.
func (c *Cluster) Topic(name string) *Source {
	s := &Source{cluster: c, topic: name, refreshing: make(chan struct{}, 1)}
	s.shape.Store(&shape{expansion: firstExpansion})
	return s
}

// checkClient refuses a client whose own fetches would queue ahead of ours on its connections.
func (c *Cluster) checkClient() error {
	if c.client == nil {
		return fmt.Errorf("%w Kafka client: it is nil", refresher.ErrInvalid)
	}
	if group, _ := c.client.OptValue(kgo.ConsumerGroup).(string); group != "" || len(c.client.GetConsumeTopics()) > 0 {
		return fmt.Errorf("%w Kafka client: it consumes by itself; leave out ConsumerGroup, ConsumeTopics and ConsumePartitions", refresher.ErrInvalid)
	}
	return nil
}

// ping is not retried, so it gives the cause that a time-out after retries hides.
func (c *Cluster) ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout/4)
	defer cancel()
	err := c.client.Ping(ctx)
	if mechanisms, _ := c.client.OptValue(kgo.SASL).([]sasl.Mechanism); len(mechanisms) > 0 && errors.Is(err, io.EOF) {
		return fmt.Errorf("the broker hung up, as some do on a wrong user name or password: %w", err)
	}
	return err
}

// explain names what failed and where, and marks a refusal as [refresher.ErrDenied],
// or as [refresher.ErrThrottled] if it will pass.
func (s *Source) explain(doing string, err error) error {
	if _, done := errors.AsType[explained](err); done || err == nil || errors.Is(err, context.Canceled) || refresher.Permanent(err) {
		return err
	}
	seeds, _ := s.cluster.client.OptValue(kgo.SeedBrokers).([]string)
	err = fmt.Errorf("%s topic %q on Kafka at %s: %w", doing, s.topic, strings.Join(seeds, ","), err)
	switch {
	case refusedForNow(err):
		return explained{fmt.Errorf("%w: the broker refuses the login for now: %w", refresher.ErrThrottled, err)}
	case errors.Is(err, kerr.SaslAuthenticationFailed):
		return fmt.Errorf("%w: wrong user name, password or other credentials: %w", refresher.ErrDenied, err)
	case errors.Is(err, kerr.UnsupportedSaslMechanism), errors.Is(err, kerr.IllegalSaslState),
		errors.Is(err, kerr.TopicAuthorizationFailed), errors.Is(err, kerr.GroupAuthorizationFailed), errors.Is(err, kerr.ClusterAuthorizationFailed):
		return fmt.Errorf("%w: %w", refresher.ErrDenied, err)
	}
	return explained{err}
}

type explained struct{ error }

func (e explained) Unwrap() error { return e.error }
