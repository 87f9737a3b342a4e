package fleet

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/health"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/internal/scale"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/metrics"
)

// A Worker is one process of a fleet.
type Worker struct {
	*coordinator.Coordinator
	ID string
	// Options are those it was started with.
	Options coordinator.Options
	// Name is the id, numbered so that namesakes differ.
	Name string
	// Store is where a test injects this worker's faults.
	Store   *faulty.Store
	Metrics *metrics.Memory

	fleet *Fleet
	drain context.CancelFunc
	done  chan struct{}
	err   error

	mu  sync.Mutex
	log []string
}

// Start starts a worker. Each change is applied to it and its settings first.
func (f *Fleet) Start(id string, changes ...func(*Worker, *coordinator.Config)) *Worker {
	f.T.Helper()
	w := &Worker{ID: id, Name: fmt.Sprintf("%s#%d", id, len(f.Workers())), Metrics: &metrics.Memory{}, fleet: f, done: make(chan struct{})}
	network := &faulty.Store{Inner: f.Store}
	network.Set(w.transmit)
	w.Store = &faulty.Store{Inner: network}
	cfg := coordinator.Config{
		Store: w.Store, Handler: f.Handler, Options: f.Options,
		Discover: func(context.Context, string) ([]coordinator.Spec, error) { return f.Specs(), nil },
	}
	cfg.WorkerID, cfg.Metrics = id, w.Metrics
	encoder := zapcore.NewConsoleEncoder(zapcore.EncoderConfig{LevelKey: "level", MessageKey: "message", EncodeLevel: zapcore.CapitalLevelEncoder})
	cfg.Logger = zap.New(zapcore.NewCore(encoder, zapcore.AddSync(logSink{w}), zap.InfoLevel))
	if f.Quiet {
		cfg.Logger, cfg.Metrics = zap.NewNop(), nil
	}
	for _, change := range changes {
		change(w, &cfg)
	}
	cfg.Handler, w.Options = w.observe(cfg.Handler), cfg.Options
	var err error
	w.Coordinator, err = coordinator.New(cfg)
	check.OK(f.T, err)

	var ctx context.Context
	ctx, w.drain = context.WithCancel(scale.With(context.Background(), f.Limits))
	f.mu.Lock()
	f.workers = append(f.workers, w)
	f.mu.Unlock()
	go func() {
		defer close(w.done)
		w.err = w.Run(ctx)
	}()
	return w
}

func (w *Worker) observe(handler coordinator.Handler) coordinator.Handler {
	return func(ctx context.Context, lease *coordinator.Lease) error {
		if !w.Crashed() {
			defer w.fleet.begin(ctx, w, lease)()
			if handler != nil {
				return handler(ctx, lease)
			}
		}
		<-ctx.Done()
		return nil
	}
}

// transmit is the network between a worker and the store.
func (w *Worker) transmit(_ context.Context, c faulty.Call) error {
	f, never := w.fleet, context.Background()
	pace.Sleep(never, f.Latency())
	err := f.Apply(w, c)
	pace.Sleep(never, f.Latency())
	return err
}

// Drain tells the worker to stop in good order.
func (w *Worker) Drain() { w.drain() }

// Crash is kill -9: the worker sends no further request, and nothing it does counts.
func (w *Worker) Crash() {
	w.fleet.Note("%s crashes", w.Name)
	w.Store.Dead.Store(true)
	w.drain()
}

// Crashed reports whether the worker has crashed.
func (w *Worker) Crashed() bool { return w.Store.Dead.Load() }

// Wait returns the result of Run.
func (w *Worker) Wait() error {
	<-w.done
	return w.err
}

// Stopped reports whether Run has returned.
func (w *Worker) Stopped() bool {
	select {
	case <-w.done:
		return true
	default:
		return false
	}
}

// Log returns what the worker has logged.
func (w *Worker) Log() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return strings.Join(w.log, "")
}

// Reports says whether the worker's health has a problem for the key with the words in it.
func (w *Worker) Reports(key, words string) bool {
	return slices.ContainsFunc(w.Health(), func(p health.Problem) bool {
		return p.Key == key && strings.Contains(p.What+": "+p.Err.Error(), words)
	})
}

type logSink struct{ *Worker }

func (s logSink) Write(line []byte) (int, error) {
	if !s.Crashed() {
		s.fleet.Note("%s %.300s", s.Name, strings.TrimSpace(string(line)))
		s.mu.Lock()
		defer s.mu.Unlock()
		s.log = append(s.log, string(line))
	}
	return len(line), nil
}
