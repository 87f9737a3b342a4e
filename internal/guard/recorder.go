package guard

import (
	"time"

	"github.com/shardlease/shardlease/metrics"
)

// Recorder returns one that cannot block, and drops measurements while r does. r may be nil.
func Recorder(r metrics.Recorder) metrics.Recorder {
	switch r.(type) {
	case nil, metrics.Nop:
		return metrics.Nop{}
	case *recorder:
		return r
	}
	return &recorder{to: r}
}

type recorder struct {
	to metrics.Recorder
	// One method can block while the others work, so each has its own.
	adds, sets, observations, forgets Outlet
}

func (r *recorder) Add(name metrics.Name, labels metrics.Labels, n int) {
	r.adds.Send(func() { r.to.Add(name, labels, n) })
}

func (r *recorder) Set(name metrics.Name, labels metrics.Labels, value float64) {
	r.sets.Send(func() { r.to.Set(name, labels, value) })
}

func (r *recorder) Observe(name metrics.Name, labels metrics.Labels, took time.Duration) {
	r.observations.Send(func() { r.to.Observe(name, labels, took) })
}

func (r *recorder) Forget(labels metrics.Labels) {
	r.forgets.Send(func() { r.to.Forget(labels) })
}
