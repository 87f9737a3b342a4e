package kinesis

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/kinesis"

	"github.com/shardlease/shardlease/internal/connections"
)

const (
	// A call that has not been sent after this long is stuck in the SDK, most likely waiting for credentials.
	sendTimeout = 20 * time.Second
	// A link is expected to be as slow as it has been within this time.
	linkMemory = 30 * time.Second
	// Over HTTP/2 a reply can queue behind those of other calls. It gets this much longer while they are arriving.
	queuePatience = 30 * time.Second
)

var (
	errSilent = errors.New("the connection to Kinesis was silent")
	errUnsent = fmt.Errorf("the call was not sent within %v; check the source of credentials", sendTimeout)
)

// A link is the network between a source and Kinesis. Calls on it have no deadline, since a
// large reply on a slow link would meet any. They are ended only when nothing arrives.
type link struct {
	pool *connections.Pool

	mu sync.Mutex
	// delay is the longest that any call has lately waited for bytes that did come.
	delay   time.Duration
	delayAt time.Time
	// sharedAt is when bytes last came over HTTP/2, where calls share a connection.
	sharedAt time.Time
}

func (l *link) noteArrival(delay time.Duration, shared bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if delay >= l.delay || now.Sub(l.delayAt) > linkMemory {
		l.delay, l.delayAt = delay, now
	}
	if shared {
		l.sharedAt = now
	}
}

// silenceLimit returns how long a call may go without receiving anything, as the link is now.
func (l *link) silenceLimit(p patience) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	limit := p.least
	if time.Since(l.delayAt) <= linkMemory {
		limit = max(limit, p.pause+2*l.delay)
	}
	if time.Since(l.sharedAt) < p.least/2 {
		limit += queuePatience
	}
	return limit
}

// A patience says how long a call may go without receiving anything.
type patience struct {
	// least applies on a quick link. On a slow one a call gets twice the recent delay.
	least time.Duration
	// pause is how long the service itself may have nothing to send.
	pause time.Duration
}

// A watch is the HTTP client of one call, and cancels the call if it falls silent. Only the time
// spent waiting for the network counts, so a reply that is left unread for a while is not silent.
type watch struct {
	link     *link
	patience patience
	ctx      context.Context
	cancel   context.CancelCauseFunc
	unsent   *time.Timer

	// These belong to whoever reads the reply.
	shared   bool          // it came over HTTP/2
	answered time.Time     // when its headers came
	download time.Duration // the time spent waiting for its body

	mu      sync.Mutex
	silence *time.Timer
	waiting time.Time // since when, or zero
}

// watch returns a watch, which is to be closed. The call must have its ctx and its install option.
func (l *link) watch(ctx context.Context, p patience) *watch {
	w := &watch{link: l, patience: p}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	w.unsent = time.AfterFunc(sendTimeout, func() { w.cancel(errUnsent) })
	return w
}

func (w *watch) install(o *kinesis.Options) { o.HTTPClient = w }

func (w *watch) close() {
	w.unsent.Stop()
	w.cancel(nil)
}

// blame replaces the error of a call that the watch cancelled by the reason for that.
func (w *watch) blame(err error) error {
	cause := context.Cause(w.ctx)
	if err != nil && (errors.Is(cause, errSilent) || errors.Is(cause, errUnsent)) {
		return cause
	}
	return err
}

// Do implements [kinesis.HTTPClient].
func (w *watch) Do(request *http.Request) (*http.Response, error) {
	w.unsent.Stop()
	w.beginWait()
	reply, err := w.link.pool.Do(request)
	w.shared = err == nil && reply.ProtoMajor >= 2
	w.answered = time.Now()
	w.endWait(err == nil)
	if err != nil || reply.StatusCode != http.StatusOK {
		w.unsent.Reset(sendTimeout) // the SDK may try again
	}
	if err == nil && reply.Body != nil {
		reply.Body = watchedBody{reply.Body, w}
	}
	return reply, err
}

func (w *watch) beginWait() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waiting = time.Now()
	if w.silence == nil {
		w.silence = time.AfterFunc(w.patience.least, w.checkSilence)
	} else {
		w.silence.Reset(w.patience.least)
	}
}

func (w *watch) endWait(heard bool) (waited time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.silence.Stop()
	waited, w.waiting = time.Since(w.waiting), time.Time{}
	if heard {
		w.link.noteArrival(waited-w.patience.pause, w.shared)
	}
	return waited
}

// checkSilence asks the link only now, since other calls may have shown meanwhile that it has slowed down.
func (w *watch) checkSilence() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.waiting.IsZero() {
		return
	}
	limit := w.link.silenceLimit(w.patience)
	if left := limit - time.Since(w.waiting); left > 0 {
		w.silence.Reset(min(left, time.Second))
		return
	}
	// What silenced this connection has probably silenced the idle ones too.
	w.link.pool.CloseIdleConnections()
	w.cancel(fmt.Errorf("%w for %v", errSilent, limit.Round(time.Second)))
}

type watchedBody struct {
	io.ReadCloser
	watch *watch
}

func (b watchedBody) Read(buffer []byte) (int, error) {
	b.watch.beginWait()
	n, err := b.ReadCloser.Read(buffer)
	b.watch.download += b.watch.endWait(n > 0)
	return n, err
}
