package fleet

import (
	"context"
	"slices"
	"time"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/refresher"
)

func (t *Tenure) live() bool { return t.Context.Err() == nil && !t.Worker.Crashed() }

// begin records a call of a handler.
func (f *Fleet) begin(ctx context.Context, w *Worker, lease *coordinator.Lease) (end func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	key := lease.Key()
	tenure := &Tenure{Worker: w, Fence: lease.Fence(), Began: time.Now(), Context: ctx}
	earlier := f.tenures[key]
	if n := len(earlier); n > 0 && earlier[n-1].Context == ctx {
		tenure = earlier[n-1] // restarted
		tenure.Ended = time.Time{}
	} else {
		if n > 0 && earlier[n-1].Fence >= tenure.Fence && tenure.Fence > f.stolen[key] && !f.Tampered {
			f.T.Errorf("fenced writes: %s has %s with fence %d after %d", w.Name, key, tenure.Fence, earlier[n-1].Fence)
		}
		f.tenures[key] = append(earlier, tenure)
	}
	if slices.ContainsFunc(earlier, func(t *Tenure) bool { return t != tenure && t.Worker == w && t.Ended.IsZero() }) {
		f.T.Errorf("one holder: %s starts %s before its previous handler has returned", w.Name, key)
	}
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		tenure.Ended = time.Now()
	}
}

// Apply makes a call on the store, and checks what it did.
func (f *Fleet) Apply(by *Worker, c faulty.Call) error {
	f.writing.Lock()
	defer f.writing.Unlock()
	err := c.Send()
	if err == nil && c.Op == faulty.Swap && c.Space.Kind == refresher.Leases && c.Old.Owner != c.Next.Owner {
		f.checkVacated(by, c.Key)
	}
	if f.Served != nil {
		f.Served(by, c, err)
	}
	return err
}

// Excuse exempts the holders of a key before the counter from the checks,
// because a KCL worker is stealing it.
func (f *Fleet) Excuse(key string, counter int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stolen[key] = counter
}

func (f *Fleet) checkVacated(by *Worker, key string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, tenure := range f.tenures[key] {
		if tenure.live() && tenure.Fence > f.stolen[key] && !f.Tampered {
			f.T.Errorf("one holder: at %v %s changed the owner of %s while the context of %s was live", time.Since(f.began), by.Name, key, tenure.Worker.Name)
		}
	}
}
