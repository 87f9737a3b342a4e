// Package kinesis is the [consumer.Source] for a Kinesis data stream. It polls,
// or with enhanced fan-out subscribes, and unpacks KPL aggregates.
package kinesis

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/internal/connections"
	"github.com/shardlease/shardlease/internal/creds"
	"github.com/shardlease/shardlease/refresher"
)

// A shard serves five reads a second, shared among all who poll it.
const (
	DefaultPollEvery = 500 * time.Millisecond
	MinPollEvery     = 200 * time.Millisecond
	maxPollEvery     = time.Minute
)

// Config describes a stream. Only Stream is required.
type Config struct {
	// Stream is a name, or an ARN, which a stream of another account or region needs.
	Stream string
	// Alias is what the group calls the stream. The default is its name, so set
	// it only to consume two streams that have the same one.
	Alias string
	// FanOut, unless empty, is the name of the enhanced fan-out consumer to read
	// through. It is registered if missing. Each group needs its own. It can
	// also be a registered consumer's ARN, which another account's stream needs.
	FanOut string
	// PollEvery is how often a busy shard that is caught up is polled. The default
	// of 500 ms leaves room for another application; the least is 200 ms.
	PollEvery time.Duration
	// KeepAggregates delivers KPL aggregates whole. It can be changed at any time:
	// an aggregate that was read in part is then delivered again, whole.
	KeepAggregates bool
}

const (
	nameSyntax      = `[a-zA-Z0-9_.-]{1,128}`
	streamARNSyntax = `arn:aws[a-z-]*:kinesis:[a-z0-9-]+:\d{12}:stream/` + nameSyntax
)

var (
	streamPattern   = regexp.MustCompile(`^(` + nameSyntax + `|` + streamARNSyntax + `)$`)
	consumerPattern = regexp.MustCompile(`^(` + nameSyntax + `|` + streamARNSyntax + `/consumer/` + nameSyntax + `:\d+)$`)
)

// A Source is one Kinesis stream.
type Source struct {
	client *kinesis.Client
	cfg    Config
	// One of these is nil, since a request may not carry both.
	name, arn *string
	link      link

	summary     atomic.Pointer[types.StreamDescriptionSummary]
	described   atomic.Pointer[time.Time]
	clock       atomic.Pointer[clock]
	recordSize  atomic.Pointer[recordSize] // the latest of any shard
	carried     atomic.Int64               // for the pacers
	consumerARN atomic.Pointer[string]
}

// New returns a stream. It makes no calls.
func New(client *kinesis.Client, cfg Config) *Source {
	cfg.PollEvery = cmp.Or(cfg.PollEvery, DefaultPollEvery)
	s := &Source{cfg: cfg, name: &cfg.Stream}
	// A consumer's ARN says which account and region its stream is in.
	stream := cmp.Or(cfg.streamOfConsumer(), cfg.Stream)
	parsed, err := arn.Parse(stream)
	if err == nil {
		s.name, s.arn = nil, &stream
	}
	if client != nil {
		s.client = kinesis.New(client.Options(), func(o *kinesis.Options) {
			o.Credentials = creds.RenewEarly(o.Credentials)
			o.Region = cmp.Or(parsed.Region, o.Region)
		})
		s.link.pool = connections.New(client.Options().HTTPClient)
	}
	return s
}

// streamOfConsumer returns the ARN of the fan-out consumer's stream, or "" unless the consumer is given by ARN.
func (c Config) streamOfConsumer() string {
	// The last, since the stream may be named "consumer".
	return c.FanOut[:max(strings.LastIndex(c.FanOut, "/consumer/"), 0)]
}

// Name implements [consumer.Source].
func (s *Source) Name() string {
	return cmp.Or(s.cfg.Alias, s.cfg.Stream[strings.LastIndexByte(s.cfg.Stream, '/')+1:], s.cfg.Stream)
}

func (s *Source) check() error {
	c, owner := s.cfg, s.cfg.streamOfConsumer()
	switch {
	case s.client == nil:
		return fmt.Errorf("%w Kinesis client: it is nil", refresher.ErrInvalid)
	case !streamPattern.MatchString(c.Stream):
		return fmt.Errorf("%w stream name %q: use 1 to 128 letters, digits, '_', '-' and '.', or a stream's ARN", refresher.ErrInvalid, c.Stream)
	case c.FanOut != "" && !consumerPattern.MatchString(c.FanOut):
		return fmt.Errorf("%w fan-out consumer name %q: use 1 to 128 letters, digits, '_', '-' and '.', "+
			"or a consumer's ARN, which ends in its name, a colon and a number", refresher.ErrInvalid, c.FanOut)
	case owner != "" && owner != c.Stream && !strings.HasSuffix(owner, "/"+c.Stream):
		return fmt.Errorf("%w fan-out consumer %q: it is not one of stream %q", refresher.ErrInvalid, c.FanOut, c.Stream)
	case c.PollEvery < MinPollEvery || c.PollEvery > maxPollEvery:
		return fmt.Errorf("%w poll interval %v: it must be from %v, which is a shard's limit, to %v", refresher.ErrInvalid, c.PollEvery, MinPollEvery, maxPollEvery)
	}
	return nil
}

// Describe implements [consumer.Source].
func (s *Source) Describe(ctx context.Context) (consumer.Stream, error) {
	if err := s.check(); err != nil {
		return consumer.Stream{}, err
	}
	out, err := call(ctx, s, s.client.DescribeStreamSummary, &kinesis.DescribeStreamSummaryInput{StreamName: s.name, StreamARN: s.arn})
	if code(err) == notFound {
		return consumer.Stream{}, fmt.Errorf("%w stream %q: it does not exist in region %s", refresher.ErrInvalid, s.cfg.Stream, s.client.Options().Region)
	}
	if err != nil {
		return consumer.Stream{}, err
	}
	now, dated := s.setClock(out.ResultMetadata)
	if !dated || out.StreamDescriptionSummary == nil {
		return consumer.Stream{}, fmt.Errorf("stream %q: the reply to DescribeStreamSummary has no date or no summary", s.cfg.Stream)
	}
	s.summary.Store(out.StreamDescriptionSummary)
	s.described.Store(new(time.Now()))
	// A stream created again has the same ARN and shard ids; only this differs.
	created := aws.ToTime(out.StreamDescriptionSummary.StreamCreationTimestamp)
	return consumer.Stream{
		ID: created.UTC().Format(time.RFC3339Nano), Now: now, Retention: s.retention(), ShardsSince: s.shardsSince, KCL: s,
	}, nil
}

// refresh reads the retention again if that was last done longer ago than age.
func (s *Source) refresh(ctx context.Context, age time.Duration) {
	if last := s.described.Load(); last != nil && time.Since(*last) > age && s.described.CompareAndSwap(last, new(time.Now())) {
		ctx, cancel := context.WithTimeout(ctx, optionalTimeout)
		defer cancel()
		_, _ = s.Describe(ctx) // the old value stands
	}
}

func (s *Source) retention() time.Duration {
	if summary := s.summary.Load(); summary != nil {
		return time.Duration(aws.ToInt32(summary.RetentionPeriodHours)) * time.Hour
	}
	return 0
}

// NewReader implements [consumer.Source].
func (s *Source) NewReader(shard string, from refresher.Checkpoint) consumer.Reader {
	c := cursor{source: s, shard: shard, at: from, resumed: from}
	c.atEdge = from.AtStart() && !c.agedOut(from.Known())
	if s.cfg.FanOut != "" {
		return &subscriber{cursor: c}
	}
	return &poller{cursor: c, pacer: pacer{shared: &s.carried}}
}
