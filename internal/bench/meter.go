package bench

import (
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/shardlease/shardlease/internal/faulty"
	"github.com/shardlease/shardlease/internal/layout"
	"github.com/shardlease/shardlease/refresher"
)

const (
	writeUnit = 1 << 10
	readUnit  = 4 << 10
	pageSize  = 1 << 20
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
			reads := float64(p.size/pageSize*(pageSize/readUnit)) + units(p.size%pageSize, readUnit)
			if c.Freshness == refresher.Eventual {
				reads /= 2
			}
			m.charge(p, reads, 0)
		}
	case faulty.Get:
		m.charge(m.partition(at, at.PartitionOf(c.Key)), units(m.sizes[id], readUnit), 0)
	default:
		p, before, after := m.partition(at, at.PartitionOf(c.Key)), m.sizes[id], 0
		if c.Op != faulty.Delete {
			item, _ := at.Encode(c.Next)
			after = ItemSize(item)
		}
		// A failed condition is billed too.
		m.charge(p, 0, units(max(before, after), writeUnit))
		if err == nil {
			m.sizes[id], p.size = after, p.size+after-before
		}
	}
}

func units(size, unit int) float64 { return float64(max((size+unit-1)/unit, 1)) }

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

// ItemSize returns the size of an item as DynamoDB counts it.
func ItemSize(item layout.Item) (size int) {
	for name, value := range item {
		size += len(name) + valueSize(value)
	}
	return size
}

func valueSize(value types.AttributeValue) (size int) {
	switch v := value.(type) {
	case *types.AttributeValueMemberS:
		return len(v.Value)
	case *types.AttributeValueMemberN:
		return (len(strings.Trim(v.Value, "0-"))+1)/2 + 1
	case *types.AttributeValueMemberSS:
		return len(strings.Join(v.Value, ""))
	case *types.AttributeValueMemberM:
		return 3 + len(v.Value) + ItemSize(v.Value)
	case *types.AttributeValueMemberL:
		for _, element := range v.Value {
			size += 1 + valueSize(element)
		}
		return 3 + size
	}
	return 1
}
