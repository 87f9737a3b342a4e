package landlord

import (
	"context"
	"testing"
	"time"

	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
)

// manager returns a manager that is closed with the test, and its reports of losses.
func (r *rig) manager() (*Manager, chan error) {
	lost := make(chan error, 10)
	m := &Manager{Lost: func(_ *Lease, err error) { lost <- err }}
	r.Cleanup(func() {
		m.Close()
		check.Equal(r, "losses that were not expected", len(lost), 0)
	})
	return m, lost
}

func TestAManagerKeepsALeaseForAsLongAsIsWanted(t *testing.T) {
	for name, c := range map[string]struct {
		manage func(*rig, *Manager, *Lease)
		ends   time.Duration
	}{
		"for":   {func(_ *rig, m *Manager, l *Lease) { m.RenewFor(l, 100*second) }, 100 * second},
		"until": {func(r *rig, m *Manager, l *Lease) { m.RenewUntil(l, r.began.Add(50*second)) }, 50 * second},
		"past":  {func(_ *rig, m *Manager, l *Lease) { m.RenewUntil(l, time.Time{}) }, 9 * second},
		"later": {func(r *rig, m *Manager, l *Lease) {
			m.RenewFor(l, 20*second)
			r.sleep(19 * second)
			m.RenewFor(l, 20*second)
		}, 39 * second},
		"sooner": {func(r *rig, m *Manager, l *Lease) {
			m.RenewFor(l, Forever)
			r.sleep(time.Hour)
			m.RenewFor(l, 30*second)
		}, time.Hour + 30*second},
		"again": {func(r *rig, m *Manager, l *Lease) {
			m.RenewFor(l, second)
			r.sleep(2 * second)
			m.RenewFor(l, 30*second)
		}, 32 * second},
		"removed": {func(r *rig, m *Manager, l *Lease) {
			m.RenewFor(l, Forever)
			r.sleep(11 * second)
			m.Remove(l)
		}, 19 * second},
		"cancelled": {func(r *rig, m *Manager, l *Lease) {
			m.RenewUntil(l, time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC))
			r.sleep(time.Minute)
			check.OK(r, m.Cancel(r.ctx, l))
		}, time.Minute},
		"detached": {func(r *rig, m *Manager, l *Lease) {
			m.RenewFor(l, Forever)
			r.sleep(time.Minute)
			r.detached(l)
		}, time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(r *rig) {
				m, _ := r.manager()
				lease := r.process("a").take("x", Any)
				c.manage(r, m, lease)
				<-lease.Context().Done()
				check.Equal(r, "end", r.now().Round(time.Millisecond), c.ends)
				r.sleep(0)
				_, managed := m.Until(lease)
				check.Equal(r, "managed", managed || len(m.wanted) > 0, false)
			})
		})
	}
}

func TestForeverDoesNotOverflow(t *testing.T) {
	run(t, func(r *rig) {
		m, _ := r.manager()
		p := r.process("a", func(request Request, _ bool) (time.Duration, error) {
			check.Equal(r, "asked for", request.Duration, Forever)
			return Forever, nil
		})
		lease := p.take("x", Forever)
		m.RenewFor(lease, Forever)
		r.sleep(100*24*time.Hour + second)
		until, managed := m.Until(lease)
		check.Equal(r, "kept", managed && until.Year() > 2200 && lease.Err() == nil, true)
		check.Equal(r, "requests", p.calls.Load(), 2+300)
	})
}

func TestAManagerFollowsARenewalByHand(t *testing.T) {
	run(t, func(r *rig) {
		m, _ := r.manager()
		lease := r.process("a").take("x", time.Hour)
		m.RenewFor(lease, Forever)
		r.sleep(second)
		check.OK(r, lease.Renew(r.ctx, 3*second))
		r.sleep(time.Minute)
		check.OK(r, lease.Err())
		check.Equal(r, "granted", lease.Granted(), 3*second)
	})
}

func TestAManagerRidesOutFailuresAndReportsALossWithItsCause(t *testing.T) {
	hang := func(ctx context.Context, _ faulty.Call) error {
		<-ctx.Done()
		return faulty.ErrInjected
	}
	for name, c := range map[string]struct {
		spoil func(p *process, deny *bool)
		cause error
	}{
		"denied":  {func(_ *process, deny *bool) { *deny = true }, ErrDenied},
		"failing": {func(p *process, _ *bool) { p.failWrites() }, ErrStore},
		"hanging": {func(p *process, _ *bool) { p.link.Set(hang) }, ErrStore},
	} {
		for _, heals := range []bool{true, false} {
			t.Run(name, func(t *testing.T) {
				run(t, func(r *rig) {
					m, lost := r.manager()
					deny := false
					p := r.process("a", func(_ Request, renewal bool) (time.Duration, error) {
						return denyRenewals(new(deny && (!heals || r.now() <= 7*second)))(Request{Duration: 10 * second}, renewal)
					})
					lease := p.take("x", Any)
					c.spoil(p, &deny)
					m.RenewFor(lease, Forever)
					if r.sleep(7 * second); heals {
						p.heal()
						r.sleep(time.Minute)
						check.OK(r, lease.Err())
						return
					}
					err := <-lost
					check.Is(r, err, ErrUnknownLease, "expired")
					check.Is(r, err, c.cause)
					check.Equal(r, "told", r.now(), 9*second)
				})
			})
		}
	}
}

func TestAManagerReportsALeaseThatWasTakenOrHadExpired(t *testing.T) {
	run(t, func(r *rig) {
		m, lost := r.manager()
		p := r.process("a")
		taken, expired := p.take("x", Any), p.take("y", Any)
		m.RenewFor(taken, Forever)
		r.steal("x")
		check.Is(r, <-lost, ErrUnknownLease, "taken")
		r.sleep(time.Minute)
		m.RenewFor(expired, second)
		check.Is(r, <-lost, ErrUnknownLease, "expired")
	})
}

func TestALossIsReportedEvenIfItIsNoticedTooLate(t *testing.T) {
	run(t, func(r *rig) {
		m, lost := r.manager()
		frozen := r.process("a", func(_ Request, renewal bool) (time.Duration, error) {
			if renewal {
				time.Sleep(time.Minute)
			}
			return 10 * second, nil
		})
		m.RenewFor(frozen.take("x", Any), 30*second)
		r.sleep(2 * time.Minute)
		check.Equal(r, "losses", len(lost), 1)
		check.Is(r, <-lost, ErrUnknownLease, "expired")
	})
}

func TestAClosedManagerDoesNotRenewALeaseThatLostAdds(t *testing.T) {
	run(t, func(r *rig) {
		p, again := r.process("a"), make(chan *Lease, 1)
		var m Manager
		m.Lost = func(*Lease, error) {
			lease, err := p.Acquire(r.ctx, Request{Name: "x"})
			check.OK(r, err)
			m.RenewFor(lease, time.Hour)
			again <- lease
		}
		m.RenewFor(p.take("x", Any), Forever)
		r.steal("x")
		r.sleep(5 * second)
		m.Close()
		check.Equal(r, "closed", r.now(), 5*second)
		lease := <-again
		_, managed := m.Until(lease)
		check.Equal(r, "managed", managed, false)
		<-lease.Context().Done()
		r.between("end", r.now(), 22*second, 23*second)
	})
}

func TestCloseWaitsForARenewalThatIsAtTheStore(t *testing.T) {
	run(t, func(r *rig) {
		m, _ := r.manager()
		p := r.process("a")
		m.RenewFor(p.take("x", 9*second), Forever)
		p.link.Set(func(_ context.Context, c faulty.Call) error {
			time.Sleep(2 * second)
			return c.Send()
		})
		r.sleep(4 * second)
		m.Close()
		r.between("closed, after the renewal and its repeat", r.now(), 5*second, 6*second)
	})
}

func TestALossIsReportedOnceEvenIfLostAddsTheLeaseAgain(t *testing.T) {
	run(t, func(r *rig) {
		var m Manager
		losses := 0
		m.Lost = func(lease *Lease, _ error) {
			if losses++; losses < 100 {
				m.RenewFor(lease, Forever)
			}
		}
		m.RenewFor(r.process("a").take("x", Any), Forever)
		r.steal("x")
		r.sleep(time.Minute)
		check.Equal(r, "losses", losses, 1)
	})
}
