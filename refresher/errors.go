package refresher

import (
	"errors"
	"fmt"
)

// Answers from a store.
var (
	// ErrNotFound means that there is no such row.
	ErrNotFound = errors.New("no such lease")
	// ErrConflict means that the row is not as the write expected.
	ErrConflict = errors.New("lease was changed by someone else")
	// ErrUnreadable means that the row is malformed.
	ErrUnreadable = errors.New("unreadable row")
	// ErrNewerFormat is the ErrUnreadable of a row written by a later release.
	ErrNewerFormat = fmt.Errorf("%w in a newer format", ErrUnreadable)
)

// ErrRejected means that a [Transaction] was refused because of the caller's own
// writes, as when a condition of theirs failed.
var ErrRejected = errors.New("transaction rejected")

// Failures of a store. Every failed call is exactly one of these.
var (
	// ErrThrottled means that the table or the account is out of capacity.
	ErrThrottled = errors.New("throttled")
	// ErrTable means that the table is missing or unfit for leases.
	ErrTable = errors.New("table missing or wrong")
	// ErrDenied means that the credentials are not accepted or lack a permission.
	ErrDenied = errors.New("access denied")
	// ErrUnavailable is any other failure, time-outs included.
	ErrUnavailable = errors.New("store call failed")
)

// ErrInvalid means that a setting or a value was refused, and nothing was written.
var ErrInvalid = errors.New("invalid")

// Permanent reports whether trying again at once is pointless.
func Permanent(err error) bool {
	return errors.Is(err, ErrInvalid) || errors.Is(err, ErrTable) ||
		errors.Is(err, ErrDenied) || errors.Is(err, ErrUnreadable)
}

// Moved reports whether a call failed because the row was changed, deleted or damaged.
func Moved(err error) bool {
	return errors.Is(err, ErrConflict) || errors.Is(err, ErrNotFound) || errors.Is(err, ErrUnreadable)
}

// A ConflictError is the [ErrConflict] of a [Handle].
type ConflictError struct {
	// Stored is the row as it is now.
	Stored Lease
}

func (e *ConflictError) Error() string {
	return fmt.Sprintf("%v: %q now has owner %q and counter %d", ErrConflict, e.Stored.Key, e.Stored.Owner, e.Stored.Counter)
}

// Unwrap returns [ErrConflict].
func (e *ConflictError) Unwrap() error { return ErrConflict }
