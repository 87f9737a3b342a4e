package kinesis

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"

	"github.com/shardlease/shardlease/refresher"
)

const (
	// The SDK sets no deadline of its own. This leaves time for a 10 MiB reply.
	callTimeout = 20 * time.Second
	// A shard is paused until a small call such as GetShardIterator is answered.
	seekTimeout = 3 * time.Second
)

type option = func(*kinesis.Options)

// once leaves retries to the reader, which knows the shard's limits.
func once(o *kinesis.Options) { o.RetryMaxAttempts = 1 }

func call[In, Out any](ctx context.Context, s *Source, api func(context.Context, *In, ...option) (*Out, error), in *In, options ...option) (*Out, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	out, err := api(ctx, in, options...)
	return out, s.explain(err)
}

func (s *Source) explain(err error) error {
	switch code := code(err); {
	case err == nil:
		return nil
	case code == "AccessDeniedException", code == "UnrecognizedClientException", code == "InvalidSignatureException", code == "ExpiredTokenException":
		err = fmt.Errorf("%w: %w", refresher.ErrDenied, err)
	case code == "ProvisionedThroughputExceededException", code == "LimitExceededException", code == "KMSThrottlingException":
		err = fmt.Errorf("%w: %w", refresher.ErrThrottled, err)
	case strings.HasPrefix(code, "KMS"):
		err = fmt.Errorf("%w: the stream's KMS key must be enabled, and allow kms:Decrypt: %w", refresher.ErrDenied, err)
	}
	return fmt.Errorf("stream %q: %w", s.cfg.Stream, err)
}

func code(err error) string {
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		return api.ErrorCode()
	}
	return ""
}

// A clock is the service's time, carried forward on the monotonic clock.
type clock struct{ service, local time.Time }

func (s *Source) setClock(reply middleware.Metadata) (now time.Time, dated bool) {
	if now, dated = awsmiddleware.GetServerTime(reply); dated {
		s.clock.Store(&clock{now, time.Now()})
	}
	return now, dated
}

// now is never ahead of the service's time. It is zero until a reply has had a date.
func (s *Source) now() time.Time {
	if c := s.clock.Load(); c != nil {
		return c.service.Add(time.Since(c.local))
	}
	return time.Time{}
}
