// Package allowance keeps a read within the room that it has reserved. A source
// can only guess how large a reply will be. If many shards guessed wrongly at once
// and each went ahead, the worker would hold many times its budget.
package allowance

import (
	"context"
	"fmt"
	"time"

	"github.com/shardlease/shardlease/consumer"
)

// An Allowance is the reservation of one read.
type Allowance struct {
	Room     consumer.Room
	reserved int64
}

// Reserve waits until there is room for so many bytes, in place of the earlier reservation.
func (a *Allowance) Reserve(ctx context.Context, bytes int64) error {
	a.reserved = 0
	err := a.Room.Reserve(ctx, bytes)
	if err == nil {
		a.reserved = bytes
	}
	return err
}

// Covered returns how many bytes the reservation is good for. That allows for a guess that is a little low.
func (a *Allowance) Covered() int64 { return a.reserved + a.reserved/4 }

// Cover makes the reservation good for so many bytes, or returns a [*TooLargeError].
// It waits only briefly, since what has been read so far is outside the budget meanwhile.
func (a *Allowance) Cover(ctx context.Context, bytes int64, patience time.Duration) error {
	if bytes <= a.Covered() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if a.Reserve(ctx, bytes) != nil {
		return &TooLargeError{bytes}
	}
	return nil
}

// A TooLargeError means that a reply is to be dropped, and read again once there is room for it.
type TooLargeError struct{ Bytes int64 }

func (e *TooLargeError) Error() string {
	return fmt.Sprintf("no room yet for a reply of %d bytes", e.Bytes)
}
