// Package guard keeps a fault in the user's code, a panic or a call that blocks, from taking down every lease.
package guard

import (
	"fmt"
	"runtime/debug"
)

// Call returns f's error, or its panic as an error with the stack.
func Call(f func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("panic: %v\n%s", value, debug.Stack())
		}
	}()
	return f()
}
