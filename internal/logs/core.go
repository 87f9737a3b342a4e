package logs

import (
	"slices"
	"sync/atomic"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/shardlease/shardlease/internal/guard"
)

// A guardedCore writes through an outlet, so that a log that is not being read stops no work.
type guardedCore struct {
	zapcore.Core
	outlet  *guard.Outlet
	dropped *atomic.Int64 // lines, since the last that was written
}

func guarded(core zapcore.Core) zapcore.Core {
	if _, already := core.(guardedCore); already {
		return core
	}
	return guardedCore{Core: core, outlet: &guard.Outlet{}, dropped: &atomic.Int64{}}
}

func (c guardedCore) With(fields []zap.Field) zapcore.Core {
	c.Core = c.Core.With(fields)
	return c
}

func (c guardedCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if !c.Enabled(entry.Level) {
		return checked
	}
	return checked.AddCore(entry, c)
}

func (c guardedCore) Write(entry zapcore.Entry, fields []zap.Field) error {
	dropped := c.dropped.Swap(0)
	if dropped > 0 {
		fields = append(slices.Clip(fields), zap.Int64("linesDropped", dropped))
	}
	// The core is asked again, because it may sample, or have parts with levels of their own.
	if !c.outlet.Send(func() { c.Core.Check(entry, nil).Write(fields...) }) {
		c.dropped.Add(dropped + 1)
	}
	return nil
}
