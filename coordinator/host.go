package coordinator

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/refresher"
	"github.com/shardlease/shardlease/renewer"
	"github.com/shardlease/shardlease/taker"
)

// A host keeps track of the running handlers, across incarnations.
type host struct {
	renewer *renewer.Renewer
	handler Handler
	timeout time.Duration

	unreleased sync.WaitGroup

	mu    sync.Mutex
	runs  map[string]*run // the latest for each key, until it and all before it have returned
	stuck map[string]bool // keys whose handler overran the timeout and has yet to return
	// cutShort has the keys whose handler overran the timeout while the worker was
	// stopping, even if it returned afterwards. It is nil until the worker stops.
	cutShort map[string]bool
}

func newHost(r *renewer.Renewer, handler Handler, timeout time.Duration) *host {
	return &host{renewer: r, handler: handler, timeout: timeout, runs: map[string]*run{}, stuck: map[string]bool{}}
}

// Start implements [taker.Host].
func (h *host) Start(held renewer.Held) {
	h.mu.Lock()
	defer h.mu.Unlock()
	r := &run{host: h, lease: newLease(h.renewer, held), returned: make(chan struct{})}
	previous := h.runs[held.Key]
	h.runs[held.Key] = r
	r.start(previous)
	if h.stuck[held.Key] {
		r.ask(reasonStuck, refresher.Parting{})
	}
}

// HandOver implements [taker.Host].
func (h *host) HandOver(ctx context.Context, grant taker.Grant) {
	h.mu.Lock()
	r := h.runs[grant.Key]
	h.mu.Unlock()
	if r == nil {
		return
	}
	switch {
	case grant.Retire:
		r.ask("its key is no longer wanted", refresher.Parting{Retire: true})
	case grant.Asker == "":
		r.ask("this worker no longer works on its prefix", refresher.Parting{})
	default:
		r.ask("asked for by "+grant.Asker, refresher.Parting{For: grant.Asker})
	}
	select {
	case <-r.lease.released:
	case <-ctx.Done():
	}
}

// Stuck implements [taker.Host].
func (h *host) Stuck(key string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.stuck[key]
}

// lags returns those that handlers have set, and the digest of their keys.
func (h *host) lags() (lags map[string]time.Duration, digest uint32) {
	h.mu.Lock()
	defer h.mu.Unlock()
	lags = map[string]time.Duration{}
	for key, r := range h.runs {
		if lag := r.lease.lag.Load(); lag != nil && !pace.Closed(r.lease.released) {
			lags[key] = *lag
			digest ^= refresher.KeyDigest(key)
		}
	}
	return lags, digest
}

// stopAll hands over every lease.
func (h *host) stopAll() {
	h.mu.Lock()
	for _, r := range h.runs {
		r.ask("stopping", refresher.Parting{})
	}
	h.mu.Unlock()
	h.unreleased.Wait()
}

// anyStuck reports whether a handler has overrun the timeout and has yet to return.
func (h *host) anyStuck() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.stuck) > 0
}

// stopping makes every overrun from now on count for overrunError.
func (h *host) stopping() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.cutShort = map[string]bool{}
}

// overrunError names the handlers that are stuck, or were cut short as the worker stopped.
func (h *host) overrunError() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	keys := maps.Clone(h.stuck)
	maps.Copy(keys, h.cutShort)
	if len(keys) == 0 {
		return nil
	}
	return fmt.Errorf("the handlers of %q did not return within %v, so some of their work may be repeated", slices.Sorted(maps.Keys(keys)), h.timeout)
}

const (
	problemStuck = "handler did not return in time"
	reasonStuck  = "its previous handler has not returned"
)

// overran records that a run's handler is stuck, and frees the lease if a later
// run is waiting behind it.
func (h *host) overran(r *run, err error) {
	log := func() {}
	h.mu.Lock()
	key := r.lease.Key()
	if h.cutShort != nil {
		h.cutShort[key] = true
	}
	if !pace.Closed(r.returned) {
		h.stuck[key] = true
		log = h.renewer.Board().Post(problemStuck, key, err)
		h.runs[key].ask(reasonStuck, refresher.Parting{})
	}
	h.mu.Unlock()
	log()
}

// exited records that a run's handler has returned, or will never be called.
func (h *host) exited(r *run) {
	h.mu.Lock()
	defer h.mu.Unlock()
	key := r.lease.Key()
	close(r.returned)
	if h.stuck[key] {
		delete(h.stuck, key)
		h.renewer.Board().Report(problemStuck, key, nil)
	}
	if h.runs[key] == r {
		delete(h.runs, key)
	}
}
