package landlord

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shardlease/shardlease/internal/testkit/check"
)

func TestEveryCallbackCanCallBackIntoThePackage(t *testing.T) {
	// Each causes a callback about the lease "x". The policy's is made once it is armed.
	for name, provoke := range map[string]func(p *process, m *Manager, x *Lease, arm, callback func()){
		"Lost": func(p *process, m *Manager, x *Lease, _, callback func()) {
			m.Lost = func(*Lease, error) { callback() }
			m.RenewFor(x, Forever)
			p.rig.steal("x")
		},
		"the policy, in a manager's renewal": func(_ *process, m *Manager, x *Lease, arm, _ func()) {
			arm()
			m.RenewFor(x, Forever)
		},
		"the policy, in a map's renewal": func(p *process, _ *Manager, x *Lease, arm, _ func()) {
			arm()
			p.rig.only(Map{x: Any}.Renew(p.rig.ctx), ErrUnknownLease)
		},
		"the policy, in a grant": func(p *process, _ *Manager, _ *Lease, arm, _ func()) {
			arm()
			_, err := p.Acquire(p.rig.ctx, Request{Name: "x"})
			check.OK(p.rig, err)
		},
		"free": func(p *process, _ *Manager, _ *Lease, _, callback func()) {
			p.rig.sleep(time.Minute)
			_, err := p.Reap(p.rig.ctx, func(context.Context, Info) error {
				callback()
				return nil
			})
			check.OK(p.rig, err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(r *rig) {
				var m Manager
				var armed atomic.Bool
				var callback func()
				p := r.process("a", func(Request, bool) (time.Duration, error) {
					if armed.Swap(false) {
						callback()
					}
					return 10 * second, nil
				})
				x, returned := p.take("x", Any), make(chan struct{})
				callback = func() {
					defer close(returned)
					p.useEverything(&m, x)
				}
				provoke(p, &m, x, func() { armed.Store(true) }, callback)
				<-returned
			})
		})
	}
}

// useEverything ends x and closes m.
func (p *process) useEverything(m *Manager, x *Lease) {
	r := p.rig
	y, err := p.Acquire(r.ctx, Request{Name: "y"})
	check.OK(r, err)
	y, err = p.Resume(r.ctx, r.detached(y))
	check.OK(r, err)
	m.RenewFor(y, Forever)
	check.Contains(r, p.listed(), "y:false")
	_, err = p.Reap(r.ctx, nil)
	check.OK(r, err)

	// Whether these succeed depends on the callback. They must return.
	_, _, _, _ = p.try("x"), x.SetFields(r.ctx, nil), x.Renew(r.ctx, Any), m.Cancel(r.ctx, x)
	r.only(x.Err(), ErrUnknownLease)
	m.Close()
	_, managed := m.Until(y)
	check.Equal(r, "managed after Close", managed, false)
}
