package kinesis

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// A shard serves this many calls, and bytes of data and keys, a second to all who poll it.
	shardCalls = 5
	shardRate  = 2 << 20
	// The limits of one reply.
	maxRecords = 10_000
	maxBytes   = 10 << 20

	// Calls do not arrive as evenly as they are sent, so they are this much further apart than the limits ask.
	margin = 0.02
	// Each throttle adds yieldStep to the time between calls, and each reply takes yieldDecay off again.
	// Even at maxYield a reader is faster than the 1 MiB a second that its shard can be written at.
	yieldStep, yieldDecay, maxYield = 0.3, 0.05, 0.7
	// A call is compared with so many earlier ones, to tell by how much it was held up. Beyond
	// maxHoldUp that is more likely the time that Kinesis took over a larger reply.
	callsCompared, maxHoldUp = 8, 50 * time.Millisecond

	// Until the size of its records is known, a shard is asked for few. Even at 1 MiB
	// each, this many fit the room that is reserved for them, and take the shard only two seconds.
	firstLimit = 4
	// Five replies of this size are all that a shard serves in a second.
	catchUpBytes = shardRate / shardCalls
	// Five of this many records are twice what it accepts in one.
	catchUpRecords = 400
	// A reply shuts out the shard's other readers, and its next holder, for as long as
	// it would take at shardRate. It should be no longer than this without need.
	usualTurn = 500 * time.Millisecond
	// Readers that share a shard take longer turns, since each change of turn can cost a throttle and its pause.
	sharedTurn = 3 * time.Second

	// On a slow link, replies are sized to arrive in this time.
	downloadTime = 3 * time.Second
)

// A recordSize is the average of a Kinesis record, before and after unpacking.
type recordSize struct{ inStream, inMemory int64 }

// A pacer decides how much one shard is asked for, and how often, so as to
// keep within the shard's limits and what the link can carry.
type pacer struct {
	// yield is the fraction by which calls are spread out to leave room for the shard's other readers.
	yield float64
	// carried is the most that a reply should hold for the link's sake, or 0 before the first.
	carried int64
	// shared is that of whichever of the source's shards had the latest reply.
	shared *atomic.Int64
	// turn is how long the latest page took to fetch and to be followed by a wish for the next.
	turn time.Duration
	// prompt is set if that wish came at once, so that it is the shard and not the handler that sets the pace.
	prompt bool
	// latencies are the times from the latest calls to the start of their replies.
	latencies []time.Duration
}

func timeToServe(bytes int64) time.Duration { return time.Duration(bytes) * time.Second / shardRate }

func servedIn(d time.Duration) int64 { return int64(d.Seconds() * shardRate) }

func stretch(d time.Duration, by float64) time.Duration { return d + time.Duration(float64(d)*by) }

// gap returns the time from a call that brought so many bytes to the next, for a reader that is behind.
func (p *pacer) gap(bytes int64) time.Duration {
	least := max(timeToServe(bytes), MinPollEvery)
	return max(stretch(least, margin+p.yield), least+p.holdUp())
}

// limit returns how many records to ask for. pageSize is the shard's fair share of
// memory, and interval the time between calls that the reader has chosen, if any.
func (p *pacer) limit(size recordSize, pageSize int64, interval time.Duration) int64 {
	// However small its share, a shard must be able to catch up.
	least := catchUpBytes/size.inStream + 1
	if !p.prompt {
		least = min(least, catchUpRecords)
	}
	fair := max(pageSize/size.inMemory, least)
	turn := max(usualTurn, interval, 2*p.turn)
	if p.yield > 0 {
		turn = max(turn, sharedTurn)
	}
	useful := servedIn(turn) / size.inStream
	carried := p.mostToCarry()/size.inStream + 1
	return max(min(fair, useful, carried, maxRecords), 1)
}

func (p *pacer) mostToCarry() int64 {
	usual := servedIn(usualTurn)
	return cmp.Or(p.carried, min(p.shared.Load(), usual), usual)
}

// noteReply is given a reply's bytes of data and keys, and how long its body took to arrive.
func (p *pacer) noteReply(bytes int64, download time.Duration) {
	p.yield = max(p.yield-yieldDecay, 0)
	// Replies grow step by step, so that none takes much longer than the link has been seen to.
	p.carried = max(p.mostToCarry(), bytes*3/2)
	// A short download says more about the round trip than about the link's rate.
	if bytes > 0 && download > downloadTime/10 {
		p.carried = min(p.carried, int64(float64(bytes)*downloadTime.Seconds()/download.Seconds())+1)
	}
	p.shared.Store(p.carried)
}

func (p *pacer) noteLatency(latency time.Duration) {
	p.latencies = append(p.latencies, max(latency, 0))
	p.latencies = p.latencies[max(len(p.latencies)-callsCompared, 0):]
}

// holdUp returns how much later than usual the latest call may have reached Kinesis. The
// shard's limit counts from then, so a next call that went through quickly would come too early.
func (p *pacer) holdUp() time.Duration {
	if len(p.latencies) == 0 {
		return 0
	}
	return min(p.latencies[len(p.latencies)-1]-slices.Min(p.latencies), maxHoldUp)
}

func (p *pacer) noteThrottle() { p.yield = min(p.yield+yieldStep, maxYield) }

// noteCut halves the replies, in case one was cut off for its size.
func (p *pacer) noteCut() { p.carried = p.mostToCarry()/2 + 1 }
