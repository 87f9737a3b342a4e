// Package sizer finds how much work to give out at a time, from how long it takes.
//
// It takes a call's time to be a fixed part, as for an upload, and a part that grows
// with the call's size. It keeps the second near a target, since that is the part that
// smaller calls would save a handoff, and spare a retry.
package sizer

import (
	"math"
	"time"
)

const (
	// A call grows by this factor at most.
	maxGrowth = 8
	// Each trial of another size waits this many times as long as the one before.
	trialSpacing = 4
	// After this many of the smallest calls have overrun the ceiling, nobody else's calls can be the cause.
	enoughOverruns = 3
)

// A Sizer has a limit on the size of a call, which it adjusts. Set its fields, and then call SetLimit.
type Sizer struct {
	// Target is for the part of a call's time that grows with its size.
	Target time.Duration
	// Ceiling is for the whole call, and is raised only if the smallest calls overrun it. Without
	// one, callers that queue for a lock would each take the wait for a fixed part, and all grow without end.
	Ceiling time.Duration
	// Least and Most bound the limit.
	Least, Most int

	limit    int
	fixed    time.Duration
	previous Call
	// After patience full calls without a change, another size is tried. Calls of
	// one size cannot tell the two parts apart, so a wrong estimate would last for ever.
	unchanged, patience int
	// overruns counts the calls in a row that overran the ceiling at the least size.
	overruns int
}

// A Call is a piece of work, and how long it took.
type Call struct {
	Size int
	Took time.Duration
}

// Limit returns how large the next call should be at most.
func (z *Sizer) Limit() int { return z.limit }

// SetLimit replaces the limit, within its bounds.
func (z *Sizer) SetLimit(limit int) {
	z.limit = min(max(limit, z.Least), z.Most)
	z.unchanged = 0
}

// Succeeded learns from a call that was completed.
func (z *Sizer) Succeeded(call Call) {
	z.learnFixed(call)
	if call.Took > z.Ceiling {
		z.overran(call)
		return
	}
	z.overruns = 0
	// The margin keeps noise, which grows with the fixed part, from shrinking the calls.
	tolerated := scale(call.Size, z.Target+z.Target/4+z.fixed/2, call.Took-z.fixed)
	// Even if no part of it is fixed after all, a larger call takes at most twice the ceiling.
	larger := min(z.Ideal(), maxGrowth*call.Size, scale(call.Size, 2*z.Ceiling, call.Took))
	switch {
	case tolerated < z.limit && z.limit > z.Least:
		z.SetLimit(min(z.Ideal(), z.limit/2))
	case larger >= 2*z.limit:
		z.SetLimit(larger)
	case 2*call.Size > z.limit && z.limit < z.Most:
		z.considerTrial()
	}
}

// Failed makes calls smaller if this one was cut short, or may have failed for its length.
func (z *Sizer) Failed(call Call, cutShort bool) {
	if cutShort || call.Took > 2*(z.Target+z.fixed) {
		z.SetLimit(min(scale(call.Size, z.Target, call.Took), call.Size/2))
	}
}

// Ideal returns the size that would meet the target, going by the latest call that succeeded.
func (z *Sizer) Ideal() int {
	return min(scale(z.previous.Size, z.Target, z.previous.Took-z.fixed), z.Most)
}

// Rate returns how much a second calls of a size would get through, going by the same.
func (z *Sizer) Rate(size int) float64 {
	each := (z.previous.Took - z.fixed).Seconds() / float64(max(z.previous.Size, 1))
	return float64(size) / (z.fixed.Seconds() + each*float64(size))
}

// scale returns the size that would take the wanted time, if this size took so long.
func scale(size int, wanted, took time.Duration) int {
	return int(min(float64(size)*float64(wanted)/float64(max(took, 1)), math.MaxInt32))
}

// overran makes calls smaller, or raises the ceiling if they cannot be.
func (z *Sizer) overran(call Call) {
	z.SetLimit(min(z.Ideal(), call.Size/2))
	if call.Size > z.Least {
		z.overruns = 0
		return
	}
	z.overruns++
	if z.overruns >= enoughOverruns {
		z.Ceiling = 2 * call.Took
	}
}

// learnFixed draws a line through this call and the one before, if their sizes differ enough.
func (z *Sizer) learnFixed(call Call) {
	small, large := z.previous, call
	if small.Size > large.Size {
		small, large = large, small
	}
	if small.Size > 0 && 2*large.Size >= 3*small.Size {
		each := float64(max(large.Took-small.Took, 0)) / float64(large.Size-small.Size)
		z.fixed = max(small.Took-time.Duration(each*float64(small.Size)), 0)
	}
	z.fixed = min(z.fixed, call.Took)
	z.previous = call
}

// considerTrial tries a smaller size where there is one, since that cannot overrun anything.
func (z *Sizer) considerTrial() {
	z.unchanged++
	if z.unchanged < z.patience {
		return
	}
	z.patience = trialSpacing * z.unchanged
	if z.limit < 2*z.Least {
		z.SetLimit(2 * z.Least)
	} else {
		z.SetLimit(z.limit / 2)
	}
}
