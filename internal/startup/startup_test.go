package startup_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/shardlease/shardlease/health"
	"github.com/shardlease/shardlease/internal/startup"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/refresher"
)

func TestThrottlingIsWaitedOutAndUsesUpNoPatience(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		board, began := health.NewBoard(zap.NewNop()), time.Now()
		err := startup.RetryOnBoard(t.Context(), zap.NewNop(), board, func() error {
			switch waited := time.Since(began); {
			case waited < time.Hour:
				check.Equal(t, "it is reported", len(board.Problems()) == 1, waited > 0)
				return refresher.ErrThrottled
			case waited < time.Hour+10*time.Second:
				return refresher.ErrUnavailable
			}
			return nil
		})
		check.OK(t, err)
		check.Equal(t, "problems", board.Problems(), nil)
	})
}

func TestOtherFailuresAreReturned(t *testing.T) {
	for failure, after := range map[error]time.Duration{
		refresher.ErrDenied:      0,
		refresher.ErrUnavailable: 15 * time.Second,
		refresher.ErrThrottled:   time.Minute, // when the context ends
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			began := time.Now()
			check.Is(t, startup.Retry(ctx, zap.NewNop(), func() error { return failure }), failure)
			check.Equal(t, "time taken", time.Since(began).Truncate(5*time.Second), after)
		})
	}
}
