package metrics

import (
	"maps"
	"slices"
	"sync"
	"time"
)

// Memory is a Recorder for tests: it keeps everything it is given. The zero
// value is ready to use.
type Memory struct {
	mu     sync.Mutex
	series map[seriesKey]*series
}

type seriesKey struct {
	name   Name
	labels Labels
}

type series struct {
	value     float64
	durations []time.Duration
}

// Add implements [Recorder].
func (m *Memory) Add(name Name, labels Labels, n int) {
	m.with(name, labels, func(s *series) { s.value += float64(n) })
}

// Set implements [Recorder].
func (m *Memory) Set(name Name, labels Labels, value float64) {
	m.with(name, labels, func(s *series) { s.value = value })
}

// Observe implements [Recorder].
func (m *Memory) Observe(name Name, labels Labels, took time.Duration) {
	m.with(name, labels, func(s *series) { s.durations = append(s.durations, took) })
}

// Forget implements [Recorder].
func (m *Memory) Forget(labels Labels) {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.series, func(key seriesKey, _ *series) bool { return key.labels == labels })
}

// Value returns the counter or gauge with exactly these labels.
func (m *Memory) Value(name Name, labels Labels) (value float64) {
	m.with(name, labels, func(s *series) { value = s.value })
	return value
}

// Durations returns the observations with exactly these labels, oldest first.
func (m *Memory) Durations(name Name, labels Labels) (durations []time.Duration) {
	m.with(name, labels, func(s *series) { durations = slices.Clone(s.durations) })
	return durations
}

func (m *Memory) with(name Name, labels Labels, use func(*series)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.series == nil {
		m.series = map[seriesKey]*series{}
	}
	key := seriesKey{name, labels}
	if m.series[key] == nil {
		m.series[key] = &series{}
	}
	use(m.series[key])
}
