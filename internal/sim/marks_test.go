package sim

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
)

// marks count how often the runs reached the situations that they exist to test.
type marks struct {
	mu     sync.Mutex
	counts map[string]int
}

var reached = marks{counts: map[string]int{
	"a write landed and its reply was lost": 0, "a write landed after its time-out": 0, "a duplicate was delivered": 0,
	"a listing was stale": 0, "a listing was torn": 0, "a call was frozen": 0, "a handler was stuck": 0, "a handler panicked": 0,
	"a record was repeated": 0, "a lease finished": 0, "a lease was retired": 0, "a retired lease returned": 0,
	"a worker was ended by another": 0, "an ended worker was removed": 0, "a handoff stored its checkpoint": 0,
	"KCL stole a lease": 0, "KCL took an expired lease": 0, "a lease was stolen from KCL": 0, "a trade was published": 0,
	"a lease was named and not worked on": 0, "joiners came together": 0, "an asker died": 0,
	"a reset was completed": 0, "a reset was resumed": 0, "a drained worker stood by": 0,
	"a holder named its children": 0, "a worker changed its prefixes": 0, "an order was written": 0,
	"an expired key was offered to be forgotten": 0,
}}

func (m *marks) mark(what string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, declared := m.counts[what]; !declared {
		panic("undeclared mark: " + what)
	}
	m.counts[what]++
}

func (m *marks) require(t *testing.T) {
	for what, n := range m.counts {
		// A hundred runs could miss these by chance.
		rare := what == "a trade was published" || what == "a drained worker stood by" || strings.HasPrefix(what, "an expired key")
		if n == 0 && (!rare || *runs >= 1000) {
			t.Errorf("in no run did this happen: %s", what)
		}
	}
}

func (m *marks) String() string {
	var text strings.Builder
	for _, what := range slices.Sorted(maps.Keys(m.counts)) {
		fmt.Fprintf(&text, "\n%9d  %s", m.counts[what], what)
	}
	return text.String()
}
