package coordinator_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/health"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/internal/testkit/fleet"
)

// probes checks the liveness, readiness and health endpoints, and returns the last one's text.
func probes(f *fleet.Fleet, w *fleet.Worker, want ...int) (text string) {
	f.T.Helper()
	var got []int
	for _, path := range []string{"/livez", "/readyz", "/healthz"} {
		reply := httptest.NewRecorder()
		health.Handler(w).ServeHTTP(reply, httptest.NewRequest(http.MethodGet, path, nil))
		got, text = append(got, reply.Code), reply.Body.String()
	}
	check.Equal(f.T, "statuses with "+text, got, want)
	return text
}

// deaf returns a handler that ignores its context until it is let go.
func deaf() (handler coordinator.Handler, letGo func()) {
	gone, letGo := context.WithCancel(context.Background())
	return func(ctx context.Context, _ *coordinator.Lease) error {
		<-gone.Done()
		<-ctx.Done()
		return nil
	}, letGo
}

func TestOutageNeverFailsLivenessEvenIfHandlersHangOnIt(t *testing.T) {
	fleet.Run(t, 1, func(f *fleet.Fleet) {
		var letGo func()
		f.Handler, letGo = deaf()
		defer letGo()
		w := f.Start("a", withHook(faulty.FailIf(faulty.ErrInjected, all)))
		time.Sleep(d)
		probes(f, w, 200, 503, 200)
		w.Store.Set(nil)
		time.Sleep(d)
		probes(f, w, 200, 200, 200)

		w.Store.Set(faulty.FailIf(faulty.ErrInjected, all))
		time.Sleep(d / 2)
		check.Contains(f.T, probes(f, w, 200, 200, 503), "cannot renew the worker lease")
		for range 100 {
			time.Sleep(d)
			probes(f, w, 200, 503, 503)
		}
		check.Contains(f.T, probes(f, w, 200, 503, 503), "not in the group", "lease k000", "did not return in time")
		w.Store.Set(nil)
		letGo()
		time.Sleep(3 * d)
		probes(f, w, 200, 200, 200)
	})
}

func TestHandlerThatWillNotReturnFailsLiveness(t *testing.T) {
	fleet.Run(t, 1, func(f *fleet.Fleet) {
		handler, letGo := deaf()
		defer letGo()
		f.Handler = func(ctx context.Context, lease *coordinator.Lease) error {
			lease.Yield("stalled")
			return handler(ctx, lease)
		}
		w := f.Start("a")
		time.Sleep(4 * d)
		check.Contains(f.T, probes(f, w, 503, 200, 503), "lease k000, for 10s: handler did not return in time")
	})
}

func TestLeasesNobodyHoldsAreNamedAndADrainIsNotReady(t *testing.T) {
	fleet.Run(t, 2, func(f *fleet.Fleet) {
		var letGo func()
		f.Handler, letGo = deaf()
		defer letGo()
		f.Options.MaxLeases = 1
		w := f.Start("a")
		time.Sleep(3 * d)
		check.Contains(f.T, probes(f, w, 200, 200, 503), "nobody holds a runnable lease")
		w.Drain()
		time.Sleep(d)
		probes(f, w, 200, 503, 200)
	})
}
