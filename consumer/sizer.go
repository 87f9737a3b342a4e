package consumer

import (
	"math"
	"time"
)

const (
	// A call grows by this factor at most.
	maxGrowth = 8
	// Each trial of another size waits this many times as long as the one before.
	trialSpacing = 4
	// After this many calls of one record have overrun the ceiling, other shards cannot be the cause.
	enoughLongSingles = 3
)

// A sizer finds how many records a call should have. It takes a call's time to be
// a fixed part, as for an upload, and a part that grows with the records. It keeps
// the second near the target, since that is the part that smaller calls would save
// a handoff, and spare a retry.
type sizer struct {
	target time.Duration
	// ceiling is the longest that a whole call should take, unless single records do. To each
	// of many shards that share a lock, the wait for the others looks like a fixed part.
	ceiling time.Duration
	most    int
	// filling says that the user wants full batches, so only a call that overruns the target makes them smaller.
	filling bool

	limit    int
	fixed    time.Duration
	previous sample
	// After patience full calls without a change, another size is tried. Calls of
	// one size cannot tell the two parts apart, so a wrong guess would last for ever.
	unchanged, patience int
	// longSingles counts the calls in a row that overran the ceiling with one record.
	longSingles int
}

// A sample is a call that succeeded.
type sample struct {
	records int
	took    time.Duration
}

func (z *sizer) succeeded(call sample) {
	z.learnFixed(call)
	if z.filling && z.limit == z.most && call.took <= z.target {
		return
	}
	if call.took > z.ceiling {
		z.overran(call)
		return
	}
	z.longSingles = 0
	growing := call.took - z.fixed
	fit := call.recordsIn(z.target, growing)
	// The margin keeps noise, which grows with the fixed part, from shrinking the calls.
	tolerated := call.recordsIn(z.target+z.target/4+z.fixed/2, growing)
	// Even if no part of it is fixed after all, a larger call takes at most twice the ceiling.
	larger := min(fit, maxGrowth*call.records, call.recordsIn(2*z.ceiling, call.took))
	switch {
	case tolerated < z.limit && z.limit > 1:
		z.setLimit(min(fit, z.limit/2))
	case larger >= 2*z.limit:
		z.setLimit(larger)
	case call.records == z.limit && z.limit < z.most:
		z.considerTrial()
	}
}

// overran makes calls smaller, or raises the ceiling if they cannot be.
func (z *sizer) overran(call sample) {
	z.setLimit(min(call.recordsIn(z.target, call.took-z.fixed), call.records/2))
	if call.records > 1 {
		z.longSingles = 0
		return
	}
	z.longSingles++
	if z.longSingles >= enoughLongSingles {
		z.ceiling = 2 * call.took
	}
}

// failed makes calls smaller if this one may have failed for its length.
func (z *sizer) failed(call sample, stalled bool) {
	if stalled || call.took > 2*(z.target+z.fixed) {
		z.setLimit(min(call.recordsIn(z.target, call.took), call.records/2))
	}
}

// recordsIn returns how many records would take the wanted time, if the call's took this long.
func (call sample) recordsIn(wanted, took time.Duration) int {
	return int(min(float64(call.records)*float64(wanted)/float64(max(took, 1)), math.MaxInt32))
}

// learnFixed draws a line through this call and the one before, if their sizes differ enough.
func (z *sizer) learnFixed(call sample) {
	small, large := z.previous, call
	if small.records > large.records {
		small, large = large, small
	}
	if small.records > 0 && 2*large.records >= 3*small.records {
		perRecord := max(large.took-small.took, 0) / time.Duration(large.records-small.records)
		z.fixed = max(small.took-perRecord*time.Duration(small.records), 0)
	}
	z.fixed = min(z.fixed, call.took)
	z.previous = call
}

// considerTrial tries a smaller size where there is one, since that cannot overrun anything.
func (z *sizer) considerTrial() {
	z.unchanged++
	if z.unchanged < z.patience {
		return
	}
	z.patience = trialSpacing * z.unchanged
	if z.limit == 1 {
		z.setLimit(2)
	} else {
		z.setLimit(z.limit / 2)
	}
}

func (z *sizer) setLimit(limit int) {
	z.limit = min(max(limit, 1), z.most)
	z.unchanged = 0
}
