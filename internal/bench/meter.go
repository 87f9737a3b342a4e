package bench

import (
	"sync"
	"time"

	"github.com/shardlease/shardlease/internal/layout"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/internal/testkit/units"
	"github.com/shardlease/shardlease/refresher"
)

// A Meter bills calls by DynamoDB's rules, from the sizes of the real items.
type Meter struct {
	mu         sync.Mutex
	sizes      map[row]int
	partitions map[string]*partition
	bill       Bill
}

type row struct {
	space refresher.Space
	key   string
}

type partition struct {
	size          int
	second        int64
	reads, writes float64 // in that second
}

// A Bill is what a period used.
type Bill struct {
	Reads, Writes float64
	// PeakReads and PeakWrites are the most that one partition key served in one second.
	PeakReads, PeakWrites float64
}

// Units is the cost in write units, a read unit costing a fifth of one.
func (b Bill) Units() float64 { return b.Writes + b.Reads/5 }

// Take returns the bill so far, and starts a new one.
func (m *Meter) Take() (bill Bill) {
	m.mu.Lock()
	defer m.mu.Unlock()
	bill, m.bill = m.bill, Bill{}
	return bill
}

// Record bills a call that the store has served.
func (m *Meter) Record(c faulty.Call, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.sizes == nil {
		m.sizes, m.partitions = map[row]int{}, map[string]*partition{}
	}
	at, id := layout.Native("table", c.Space), row{c.Space, c.Key}
	switch c.Op {
	case faulty.Open:
	case faulty.List:
		for n := range at.Partitions {
			p := m.partition(at, n)
			// Each page is rounded up by itself.
			consistent := c.Freshness == refresher.Consistent
			fullPages := float64(p.size / units.PageSize)
			reads := fullPages*units.Read(units.PageSize, consistent) + units.Read(p.size%units.PageSize, consistent)
			m.charge(p, reads, 0)
		}
	case faulty.Get:
		m.charge(m.partition(at, at.PartitionOf(c.Key)), units.Read(m.sizes[id], true), 0)
	default:
		p, before, after := m.partition(at, at.PartitionOf(c.Key)), m.sizes[id], 0
		if c.Op != faulty.Delete {
			item, _ := at.Encode(c.Next)
			after = units.ItemSize(item)
		}
		// A failed condition is billed too.
		m.charge(p, 0, units.Write(before, after))
		if err == nil {
			m.sizes[id], p.size = after, p.size+after-before
		}
	}
}

func (m *Meter) partition(at layout.Location, n int) *partition {
	key := at.PartitionKey(n)
	if m.partitions[key] == nil {
		m.partitions[key] = &partition{}
	}
	return m.partitions[key]
}

func (m *Meter) charge(p *partition, reads, writes float64) {
	if second := time.Now().Unix(); second != p.second {
		p.second, p.reads, p.writes = second, 0, 0
	}
	p.reads, p.writes = p.reads+reads, p.writes+writes
	m.bill = Bill{m.bill.Reads + reads, m.bill.Writes + writes, max(m.bill.PeakReads, p.reads), max(m.bill.PeakWrites, p.writes)}
}
