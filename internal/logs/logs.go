// Package logs builds the loggers that shardlease uses when given none.
package logs

import (
	"io"
	"os"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/shardlease/shardlease/internal/escape"
)

// New returns a logger that writes lines for people to read. It does not wait for w if that blocks.
func New(w io.Writer, level zapcore.Level) *zap.Logger {
	encoder := zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig())
	return zap.New(guarded(zapcore.NewCore(encoder, zapcore.Lock(zapcore.AddSync(escaping{w})), level)))
}

// escaping catches the control characters that zap's encoding of fields lets through.
type escaping struct{ w io.Writer }

func (e escaping) Write(line []byte) (int, error) {
	if _, err := e.w.Write(escape.JSON(line)); err != nil {
		return 0, err
	}
	return len(line), nil
}

// OrDefault returns log, or if that is nil a logger of warnings and errors to
// standard error: trouble is never silent unless the caller asks for that.
// Either way it does not wait for an output that blocks.
func OrDefault(log *zap.Logger) *zap.Logger {
	if log == nil {
		return New(os.Stderr, zap.WarnLevel)
	}
	return log.WithOptions(zap.WrapCore(guarded))
}
