package coordinator_test

import (
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/fleet"
	"github.com/shardlease/shardlease/metrics"
)

// A fullPipe blocks every write and measurement until it is closed.
type fullPipe chan struct{}

func (p fullPipe) Write(line []byte) (int, error) {
	<-p
	return len(line), nil
}

func (p fullPipe) Add(metrics.Name, metrics.Labels, int)               { <-p }
func (p fullPipe) Set(metrics.Name, metrics.Labels, float64)           { <-p }
func (p fullPipe) Observe(metrics.Name, metrics.Labels, time.Duration) { <-p }
func (p fullPipe) Forget(metrics.Labels)                               { <-p }

func TestALoggerOrRecorderThatBlocksStopsNoWork(t *testing.T) {
	fleet.Run(t, 4, func(f *fleet.Fleet) {
		pipe := make(fullPipe)
		defer close(pipe)
		other := f.Start("other")
		blocked := f.Start("blocked", func(_ *fleet.Worker, cfg *coordinator.Config) {
			encoder := zapcore.NewJSONEncoder(zap.NewProductionEncoderConfig())
			cfg.Logger, cfg.Metrics = zap.New(zapcore.NewCore(encoder, zapcore.AddSync(pipe), zap.InfoLevel)), pipe
		})
		f.AwaitCounts(d, 2, 2)
		other.Crash()
		f.AwaitCounts(2*d, 4)
		blocked.Drain()
		f.Await("the end of Run", d, blocked.Stopped)
		check.OK(f.T, blocked.Wait())
	})
}
