package logs

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.uber.org/zap/zaptest/observer"

	"github.com/shardlease/shardlease/internal/testkit/check"
)

func TestControlCharactersInFieldsAreEscaped(t *testing.T) {
	var out strings.Builder
	New(&out, zap.InfoLevel).Info("took lease", zap.String("lease", "\x1b[2J\x7f\u009b£"))
	check.Contains(t, out.String(), `"\u001b[2J\u007f\u009b£"`)
}

func TestLinesThatABlockedOutputHasNoRoomForAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		core, written := observer.New(zap.InfoLevel)
		unblock := make(chan struct{})
		log := OrDefault(zap.New(core, zap.Hooks(func(zapcore.Entry) error {
			<-unblock
			return nil
		})))
		start := time.Now()
		for range 1200 {
			log.Debug("not enabled")
			log.Info("line")
		}
		check.Equal(t, "time lost", time.Since(start), time.Second)

		close(unblock)
		synctest.Wait()
		log.Info("again")
		check.Equal(t, "lines", written.Len(), 1001)
		check.Equal(t, "the last has the count", written.FilterField(zap.Int64("linesDropped", 200)).FilterMessage("again").Len(), 1)
	})
}
