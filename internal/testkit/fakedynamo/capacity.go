package fakedynamo

import "time"

// An access is a kind of capacity, named as in the reasons for throttling.
type access string

const (
	reading access = "Read"
	writing access = "Write"
)

// Units a second.
var (
	partitionRates = map[access]float64{reading: 3000, writing: 1000}
	onDemandRates  = map[access]float64{reading: 12000, writing: 4000} // those of a new table
)

// A bucket is the capacity of one kind. It saves up one second's worth, since the service
// promises no more. A request is served while anything is left, and may leave a debt.
type bucket struct {
	spent float64
	at    time.Time
}

func (b *bucket) exhausted(rate float64) bool {
	now := time.Now()
	b.spent, b.at = max(b.spent-rate*now.Sub(b.at).Seconds(), 0), now
	return b.spent >= rate
}

// A share is the whole table if its partition is "", and otherwise one partition key.
type share struct {
	partition string
	access    access
}

type capacity struct {
	provisioned bool
	rates       map[access]float64
	buckets     map[share]*bucket
	usage       Usage
}

// Usage is what a table has been asked for.
type Usage struct {
	ReadUnits, WriteUnits float64
	// Throttled counts the requests that were refused for lack of capacity.
	Throttled int
}

func (c *capacity) set(reads, writes float64) {
	c.provisioned, c.rates, c.buckets = writes > 0, onDemandRates, map[share]*bucket{}
	if c.provisioned {
		c.rates = map[access]float64{reading: reads, writing: writes}
	}
}

func (c *capacity) bucket(partition string, a access) *bucket {
	if c.buckets[share{partition, a}] == nil {
		c.buckets[share{partition, a}] = &bucket{}
	}
	return c.buckets[share{partition, a}]
}

// Provision changes the units a second of a table that has been used. With none it is on demand.
func (s *Server) Provision(table string, reads, writes float64) {
	t := s.known(table)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.capacity.set(reads, writes)
}

// TakeUsage returns a table's usage since the last call.
func (s *Server) TakeUsage(table string) (usage Usage) {
	t := s.known(table)
	t.mu.Lock()
	defer t.mu.Unlock()
	usage, t.capacity.usage = t.capacity.usage, Usage{}
	return usage
}

// A throttle is how the service says that a request is over capacity.
type throttle struct {
	exception, reasonsMember string
	cancellation             string // the reason in a transaction
	reason                   string
}

func (t *throttle) reply() *reply {
	answer := fault(t.exception, "throttled: %s", t.reason)
	answer.body[t.reasonsMember] = encode([]map[string]string{{"reason": t.reason}})
	return answer
}

// admit bills a request to the table, and to a partition key unless that is "". If either is exhausted it bills nothing.
func (t *table) admit(partition string, a access, units float64) *throttle {
	t.mu.Lock()
	defer t.mu.Unlock()
	c := &t.capacity
	var limit string
	switch {
	case partition != "" && c.bucket(partition, a).exhausted(partitionRates[a]):
		limit = "KeyRange"
	case !c.bucket("", a).exhausted(c.rates[a]):
		c.bill(partition, a, units)
		return nil
	case c.provisioned:
		limit = "Provisioned"
	default:
		limit = "MaxOnDemand"
	}
	c.usage.Throttled++
	reason := "Table" + string(a) + limit + "ThroughputExceeded"
	if c.provisioned {
		return &throttle{"ProvisionedThroughputExceededException", "ThrottlingReasons", "ProvisionedThroughputExceeded", reason}
	}
	return &throttle{"ThrottlingException", "throttlingReasons", "ThrottlingError", reason}
}

// surcharge bills what an admitted request has turned out to cost beyond that.
func (t *table) surcharge(partition string, a access, units float64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.capacity.bill(partition, a, units)
}

func (c *capacity) bill(partition string, a access, units float64) {
	c.bucket("", a).spent += units
	if partition != "" {
		c.bucket(partition, a).spent += units
	}
	if a == reading {
		c.usage.ReadUnits += units
	} else {
		c.usage.WriteUnits += units
	}
}
