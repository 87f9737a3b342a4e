// Package logs builds the loggers that shardlease uses when given none.
package logs

import (
	"io"
	"os"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// New returns a logger that writes lines for people to read.
func New(w io.Writer, level zapcore.Level) *zap.Logger {
	encoder := zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig())
	return zap.New(zapcore.NewCore(encoder, zapcore.Lock(zapcore.AddSync(w)), level))
}

// OrDefault returns log, or if that is nil a logger of warnings and errors to
// standard error: trouble is never silent unless the caller asks for that.
func OrDefault(log *zap.Logger) *zap.Logger {
	if log == nil {
		return New(os.Stderr, zap.WarnLevel)
	}
	return log
}
