package landlord

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap"

	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/refresher"
	memorystore "github.com/shardlease/shardlease/refresher/memory"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const second = time.Second

// A rig is one store on fake time.
type rig struct {
	*testing.T
	ctx   context.Context
	store *memorystore.Store
	began time.Time
}

func run(t *testing.T, test func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(&rig{t, t.Context(), &memorystore.Store{}, time.Now()}) })
}

// A process is a landlord with its own way to the store.
type process struct {
	*Landlord
	rig   *rig
	link  *faulty.Store
	calls atomic.Int64
}

// process starts one on a host that has no shared clock.
func (r *rig) process(holder string, policy ...Policy) *process {
	p := &process{rig: r, link: &faulty.Store{Inner: r.store}}
	cfg := Config{Store: p.link, Holder: holder, Logger: zap.NewNop()}
	if len(policy) > 0 {
		cfg.Policy = policy[0]
	}
	var err error
	p.Landlord, err = New(cfg)
	check.OK(r, err)
	p.host = func() hostTime { return hostTime{} }
	p.heal()
	return p
}

func (p *process) on(boot string) *process {
	p.host = func() hostTime { return hostTime{boot, p.rig.now(), time.Now()} }
	return p
}

func (p *process) heal() {
	p.link.Set(func(_ context.Context, c faulty.Call) error {
		if c.Op != faulty.Open {
			p.calls.Add(1)
		}
		return c.Send()
	})
}

func (p *process) failWrites() { p.link.Set(faulty.FailIf(faulty.ErrInjected, faulty.Call.Writes)) }

// loseReplies lets the next n writes through and reports each as failed.
func (p *process) loseReplies(n int64) {
	var writes atomic.Int64
	p.link.Set(func(_ context.Context, c faulty.Call) error {
		if err := c.Send(); !c.Writes() || writes.Add(1) > n {
			return err
		}
		return faulty.ErrInjected
	})
}

func (p *process) take(name string, d time.Duration) *Lease {
	p.rig.Helper()
	lease, err := p.TryAcquire(p.rig.ctx, Request{Name: name, Duration: d})
	check.OK(p.rig, err)
	return lease
}

func (p *process) try(name string) error {
	_, err := p.TryAcquire(p.rig.ctx, Request{Name: name})
	return err
}

func (r *rig) now() time.Duration { return time.Since(r.began) }

func (r *rig) sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *rig) between(what string, got, least, most time.Duration) {
	r.Helper()
	if got < least || got > most {
		r.Fatalf("%s: got %v, want %v to %v", what, got, least, most)
	}
}

// steal takes a row as nobody who follows the rules would.
func (r *rig) steal(name string) {
	rows := refresher.New(r.store, refresher.Space{Kind: refresher.Resources, Group: "default"}, second)
	row, err := rows.Get(r.ctx, name)
	check.OK(r, err)
	check.OK(r, rows.Handle(row).Take(r.ctx, "thief"))
}

// only checks that err is one of the three failures, and neither of the others.
func (r *rig) only(err, want error) {
	r.Helper()
	for _, kind := range []error{ErrDenied, ErrUnknownLease, ErrStore} {
		if errors.Is(err, kind) != errors.Is(want, kind) {
			r.Fatalf("got error %v, want only %v", err, want)
		}
	}
	check.Is(r, err, want)
}
