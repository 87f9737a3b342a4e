// Package startup rides out the passing failures of calls made at start-up.
package startup

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/shardlease/shardlease/health"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/refresher"
)

// A failure that lasts this long is more likely a wrong endpoint or missing
// credentials than an outage, and is better returned than retried.
const patience = 15 * time.Second

const problemThrottled = "cannot start until the throttling ends"

// Retry calls try until it succeeds, fails for good or has been failing for too long. Throttling is
// waited out however long it lasts: it shows that the service is there, and a restart would only add to it.
func Retry(ctx context.Context, log *zap.Logger, try func() error) error {
	return RetryOnBoard(ctx, log, health.NewBoard(log), try)
}

// RetryOnBoard is [Retry] for a worker, whose board names the throttling while it lasts.
func RetryOnBoard(ctx context.Context, log *zap.Logger, board *health.Board, try func() error) error {
	defer board.Report(problemThrottled, "", nil)
	afterFailure := pace.Backoff{Min: 100 * time.Millisecond, Max: 3 * time.Second}
	// A whole fleet may be starting, and its calls have to spread out until they fit the limit.
	afterThrottle := pace.Backoff{Min: 250 * time.Millisecond, Max: 8 * time.Second}
	for failingSince := time.Now(); ; {
		err := try()
		if err == nil || refresher.Permanent(err) || ctx.Err() != nil {
			return err
		}
		var delay time.Duration
		switch {
		case errors.Is(err, refresher.ErrThrottled):
			board.Report(problemThrottled, "", err)
			delay = afterThrottle.Next()
			failingSince = time.Now().Add(delay)
		case time.Since(failingSince) > patience:
			return err
		default:
			log.Warn("cannot start yet; trying again", zap.Error(err))
			delay = afterFailure.Next()
		}
		if !pace.Sleep(ctx, delay) {
			return err
		}
	}
}
