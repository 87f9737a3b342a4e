package kinesis

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/refresher"
)

const (
	registerTimeout = 2 * time.Minute
	// Most streams can have this many fan-out consumers, and some 50.
	usualMaxConsumers = 20
)

// openConsumer makes sure that there is a fan-out consumer to read through.
func (s *Source) openConsumer(ctx context.Context) error {
	if s.cfg.streamOfConsumer() == "" {
		s.forgetConsumer()
		_, err := s.findConsumer(ctx)
		return err
	}
	// The stream's owner may allow nothing but subscribing, so only a definite answer counts.
	ctx, cancel := context.WithTimeout(ctx, optionalTimeout)
	defer cancel()
	byARN := &kinesis.DescribeStreamConsumerInput{ConsumerARN: &s.cfg.FanOut}
	_, err := call(ctx, s, s.client.DescribeStreamConsumer, byARN, once)
	if code(err) == notFound {
		return fmt.Errorf("%w fan-out consumer %q: it does not exist; one that is registered again has a new ARN",
			refresher.ErrInvalid, s.cfg.FanOut)
	}
	return nil
}

// findConsumer returns the ARN of the fan-out consumer. One that is given by name is registered if need be.
func (s *Source) findConsumer(ctx context.Context) (string, error) {
	if s.cfg.streamOfConsumer() != "" {
		return s.cfg.FanOut, nil
	}
	if known := s.consumerARN.Load(); known != nil {
		return *known, nil
	}
	arn, err := s.awaitConsumer(ctx)
	if errors.Is(err, refresher.ErrDenied) {
		return "", fmt.Errorf("fan-out consumer %q (on another account's stream, "+
			"give the ARN of one that its owner has registered): %w", s.cfg.FanOut, err)
	}
	if err != nil {
		return "", fmt.Errorf("fan-out consumer %q: %w", s.cfg.FanOut, err)
	}
	s.consumerARN.Store(&arn)
	return arn, nil
}

// forgetConsumer makes the next reader look for the consumer, whose ARN changes if it is registered anew.
func (s *Source) forgetConsumer() { s.consumerARN.Store(nil) }

// awaitConsumer registers the consumer if it is missing, and returns its ARN once it is active.
func (s *Source) awaitConsumer(ctx context.Context) (string, error) {
	summary := s.summary.Load()
	if summary == nil {
		return "", fmt.Errorf("%w use of stream %q: it has not been described", refresher.ErrInvalid, s.cfg.Stream)
	}
	byName := &kinesis.DescribeStreamConsumerInput{StreamARN: summary.StreamARN, ConsumerName: &s.cfg.FanOut}
	backoff := pace.Backoff{Min: 250 * time.Millisecond, Max: 5 * time.Second}
	for start := time.Now(); ; {
		out, err := call(ctx, s, s.client.DescribeStreamConsumer, byName)
		if err == nil && active(out.ConsumerDescription) {
			return aws.ToString(out.ConsumerDescription.ConsumerARN), nil
		}
		if code(err) == notFound {
			err = s.register(ctx, summary)
		}
		if err != nil {
			return "", err
		}
		if time.Since(start) > registerTimeout || !backoff.Wait(ctx) {
			return "", fmt.Errorf("on stream %q it is not active yet", s.cfg.Stream)
		}
	}
}

func active(consumer *types.ConsumerDescription) bool {
	return consumer != nil && consumer.ConsumerStatus == types.ConsumerStatusActive
}

func (s *Source) register(ctx context.Context, stream *types.StreamDescriptionSummary) error {
	in := &kinesis.RegisterStreamConsumerInput{StreamARN: stream.StreamARN, ConsumerName: &s.cfg.FanOut}
	_, err := call(ctx, s, s.client.RegisterStreamConsumer, in)
	if code(err) == inUse {
		return nil // another worker has just registered it
	}
	// A full stream is refused with the code of a throttle, but waiting would not help.
	consumers := aws.ToInt32(stream.ConsumerCount)
	if code(err) == "LimitExceededException" && consumers >= usualMaxConsumers {
		return fmt.Errorf("stream %q has %d consumers, and Kinesis refuses another; deregister one, or poll",
			s.cfg.Stream, consumers)
	}
	return err
}
