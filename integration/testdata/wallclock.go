// Package wallclock is a wall clock that is wrong. A test compiles it into the
// command in place of time.Now, since it cannot set the machine's.
package wallclock

import (
	"fmt"
	"os"
	"time"
	"unsafe"
)

// Now is off by the duration in the file that WALLCLOCK names. Its monotonic reading is right.
func Now() time.Time {
	text, _ := os.ReadFile(os.Getenv("WALLCLOCK"))
	skew, err := time.ParseDuration(string(text))
	if err != nil {
		panic(err)
	}
	real := time.Now()
	now := real
	// The first word of a Time holds its wall seconds from bit 30 up.
	*(*int64)(unsafe.Pointer(&now)) += int64(skew/time.Second) << 30
	if now.Sub(real) != 0 || now.Round(0).Sub(real.Round(0)) != skew {
		panic(fmt.Sprint("the layout of time.Time has changed: ", real, now))
	}
	return now
}
