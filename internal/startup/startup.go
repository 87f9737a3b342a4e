// Package startup rides out the passing failures of calls made at start-up.
package startup

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/refresher"
)

// A failure that lasts this long is more likely a wrong endpoint or missing
// credentials than an outage, and is better returned than retried.
const patience = 15 * time.Second

// Retry calls try until it succeeds, fails for good or has been failing for too long.
func Retry(ctx context.Context, log *zap.Logger, try func() error) error {
	backoff := pace.Backoff{Min: 100 * time.Millisecond, Max: 3 * time.Second}
	for start := time.Now(); ; {
		err := try()
		if err == nil || refresher.Permanent(err) || time.Since(start) > patience || ctx.Err() != nil {
			return err
		}
		log.Warn("cannot start yet; trying again", zap.Error(err))
		if !backoff.Wait(ctx) {
			return err
		}
	}
}
