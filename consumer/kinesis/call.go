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

// A call that only improves on what is known, and that a reader waits for, is given up after this long.
const optionalTimeout = 3 * time.Second

// Error codes.
const (
	notFound        = "ResourceNotFoundException"
	inUse           = "ResourceInUseException"
	invalidArgument = "InvalidArgumentException"
)

// No shard is paused while it waits for a listing or a description.
var callPatience = patience{least: 20 * time.Second}

type option = func(*kinesis.Options)

// once leaves retries to the reader, which knows the shard's limits.
func once(o *kinesis.Options) { o.RetryMaxAttempts = 1 }

type operation[In, Out any] = func(context.Context, *In, ...option) (*Out, error)

// call makes one API call, ends it if it falls silent, and sorts its error.
func call[In, Out any](ctx context.Context, s *Source, api operation[In, Out], in *In, options ...option) (*Out, error) {
	w := s.link.watch(ctx, callPatience)
	defer w.close()
	return callWatched(s, w, api, in, options...)
}

func callWatched[In, Out any](s *Source, w *watch, api operation[In, Out], in *In, options ...option) (*Out, error) {
	out, err := api(w.ctx, in, append(options, w.install)...)
	return out, s.explain(w.blame(err))
}

func (s *Source) explain(err error) error {
	switch code := code(err); {
	case err == nil:
		return nil
	case code == "AccessDeniedException", code == "UnrecognizedClientException",
		code == "InvalidSignatureException", code == "ExpiredTokenException":
		err = fmt.Errorf("%w: %w", refresher.ErrDenied, err)
	case code == "ProvisionedThroughputExceededException", code == "LimitExceededException",
		code == "ThrottlingException", code == "KMSThrottlingException":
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
