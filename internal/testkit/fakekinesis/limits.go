package fakekinesis

import (
	"slices"
	"time"
)

// BytesPerSecond is what a shard serves to all who poll it, and to each fan-out consumer. Partition keys count.
const BytesPerSecond = 2 << 20

const (
	maxReplyBytes   = 10 << 20
	maxReplyRecords = 10_000
	// On fake time calls can come at the same instant, which no service could tell from a moment apart.
	instant = 5 * time.Millisecond
)

// A Model is a way to keep those who poll a shard to [BytesPerSecond]. Kinesis does not say which it uses.
type Model int

// The models.
const (
	// Lockout is Debt, and after any refusal refuses all calls for a second. It is
	// the harshest reading of the API's reference, and the default.
	Lockout Model = iota
	// Debt refuses calls for as long as the latest reply would take at the limit: 5 s after 10 MiB.
	Debt
	// Bucket saves up to a second's worth, lets a reply overdraw it, and refuses calls while it is empty.
	Bucket
	// Shortening is Bucket, and cuts each reply down to what has been saved up.
	Shortening
	// FixedWindow counts the bytes in each second of the clock, and carries an excess over.
	FixedWindow
	// SlidingWindow counts the bytes in the last second, or for as long as a larger reply would take.
	SlidingWindow
)

// Models lists them all.
var Models = []Model{Lockout, Debt, Bucket, Shortening, FixedWindow, SlidingWindow}

func (m Model) String() string {
	return []string{"lockout", "debt", "bucket", "shortening", "fixed window", "sliding window"}[m]
}

func timeToServe(bytes int) time.Duration { return time.Duration(bytes) * time.Second / BytesPerSecond }

// A meter is what one shard has served.
type meter struct {
	paidUntil   time.Time // when all of it would have been sent at the limit
	lockedUntil time.Time
	window      []served
}

type served struct {
	bytes        int
	countedUntil time.Time
}

// allowance returns how large a reply may be now, or 0 if the call is to be refused.
func (m *meter) allowance(model Model) int {
	now := time.Now()
	owed := max(m.paidUntil.Sub(now), 0)
	var refused bool
	switch model {
	case Lockout, Debt:
		refused = owed > instant || now.Before(m.lockedUntil)
	case Bucket:
		refused = owed >= time.Second
	case Shortening:
		return max(int((time.Second-owed).Seconds()*BytesPerSecond), 0)
	case FixedWindow:
		refused = m.paidUntil.Sub(now.Truncate(time.Second)) >= time.Second
	case SlidingWindow:
		m.window = slices.DeleteFunc(m.window, func(s served) bool { return !now.Before(s.countedUntil) })
		total := 0
		for _, s := range m.window {
			total += s.bytes
		}
		refused = total >= BytesPerSecond
	}
	if refused {
		return 0
	}
	return maxReplyBytes
}

func (m *meter) noteServed(model Model, bytes int) {
	from := time.Now()
	switch model {
	case FixedWindow:
		from = from.Truncate(time.Second)
	case SlidingWindow:
		m.window = append(m.window, served{bytes, from.Add(max(timeToServe(bytes), time.Second))})
	default:
	}
	if m.paidUntil.After(from) {
		from = m.paidUntil
	}
	m.paidUntil = from.Add(timeToServe(bytes))
}

func (m *meter) noteRefused(model Model) {
	if model == Lockout && !time.Now().Before(m.lockedUntil) {
		m.lockedUntil = time.Now().Add(time.Second)
	}
}

// A rate holds the times of the calls that were allowed in the last second.
type rate []time.Time

func (r *rate) allow(perSecond int) bool {
	for len(*r) > 0 && time.Since((*r)[0]) >= time.Second {
		*r = (*r)[1:]
	}
	if len(*r) >= perSecond {
		return false
	}
	*r = append(*r, time.Now())
	return true
}
