package consumer

import (
	"sync"
	"sync/atomic"
	"time"
)

// Without evidence a worker gives up on one record in this time. A run of bad
// records then still gets through, and an outage costs few good ones.
const guessEvery = 40 * time.Second

// evidence is what a worker knows, from all its shards, of whether its handler
// works. A failure says something about a record only if the handler has worked on
// others since that record began to fail. Otherwise its database may just be down.
//
// Its clock is the count of failures, so that a success has nothing to write while all is well.
type evidence struct {
	failures atomic.Int64
	// workedAt is when the latest call began that went on to succeed.
	workedAt atomic.Int64

	mu        sync.Mutex
	nextGuess time.Time
}

func (e *evidence) now() int64 { return e.failures.Load() }

// failed notes a failure, and returns its time.
func (e *evidence) failed() int64 { return e.failures.Add(1) }

func (e *evidence) succeeded(began int64) {
	for {
		known := e.workedAt.Load()
		if known >= began || e.workedAt.CompareAndSwap(known, began) {
			return
		}
	}
}

// workedSince reports whether a call that began after a failure has succeeded.
func (e *evidence) workedSince(failure int64) bool { return e.workedAt.Load() >= failure }

// guess reports whether a record may be given up without evidence.
func (e *evidence) guess(now time.Time) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if now.Before(e.nextGuess) {
		return false
	}
	e.nextGuess = now.Add(guessEvery)
	return true
}

// refund allows another guess at once, because the last one proved right or was not acted on.
func (e *evidence) refund() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.nextGuess = time.Time{}
}
