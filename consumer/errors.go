package consumer

import (
	"errors"
	"time"
)

// ErrStalled is the cause of a handler's context when it has overrun [Config.StallLimit].
var ErrStalled = errors.New("handler stalled")

// Permanent marks a handler's error as one that no retry will cure, so that the
// record goes to [Config.DeadLetter] now. A batch is first narrowed down to that
// record. Without DeadLetter nothing is ever skipped, and the call is retried like any other.
//
// From [ShardHandler.Close] it means that the outstanding records will never be
// acknowledged, so that a handoff leaves them to the next holder at once.
//
// Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanentError{err}
}

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

func isPermanent(err error) bool {
	_, permanent := errors.AsType[permanentError](err)
	return permanent
}

// RetryAfter marks a handler's error as no fault of the records. They are tried
// again after the delay, or the usual one if that is 0, and the failure never
// counts towards [Config.Attempts]. This is also how to pause for back-pressure:
// a handoff does not wait for the delay, and the next holder tries at once.
//
// The result is never nil, so RetryAfter(nil, d) is a plain pause.
func RetryAfter(err error, delay time.Duration) error {
	if err == nil {
		err = errors.New("paused")
	}
	return retryError{err, delay}
}

type retryError struct {
	error
	delay time.Duration
}

func (e retryError) Unwrap() error { return e.error }
