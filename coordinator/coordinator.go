package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/shardlease/shardlease/health"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/internal/scale"
	"github.com/shardlease/shardlease/internal/startup"
	"github.com/shardlease/shardlease/renewer"
	"github.com/shardlease/shardlease/taker"
)

// A stopping worker tries for at least this long to store its last progress.
const leaveTimeout = 10 * time.Second

// A Coordinator is one worker.
type Coordinator struct {
	renewer *renewer.Renewer
	host    *host
	keys    taker.Keys
	log     *zap.Logger
	started atomic.Bool

	attributes    atomic.Pointer[map[string]string]
	attributesSet pace.Bell
}

// New checks the settings and returns a Coordinator. It does not touch the store.
func New(cfg Config) (*Coordinator, error) {
	r, err := renewer.New(renewer.Config{
		Store: cfg.Store, Group: cfg.Group, WorkerID: cfg.WorkerID, Exclusive: cfg.Exclusive, KeyPrefixes: cfg.KeyPrefixes,
		LeaseDuration: cfg.LeaseDuration, Renewal: cfg.Renewal, Capacity: cfg.capacity(), Logger: cfg.Logger, Metrics: cfg.Metrics,
	})
	if err := errors.Join(err, cfg.check()); err != nil {
		return nil, err
	}
	timeout := cmp.Or(cfg.HandoffTimeout, max(DefaultHandoffTimeout, 3*r.Config().LeaseDuration))
	c := &Coordinator{renewer: r, host: newHost(r, cfg.handler(), timeout), keys: cfg.keys(), log: r.Config().Logger, attributesSet: pace.NewBell()}
	if err := c.SetAttributes(cfg.Attributes); err != nil {
		return nil, err
	}
	return c, nil
}

// Run joins the group and works until ctx is cancelled. Then it drains: it goes
// on working on each lease until another worker asks for it, or nobody will.
// After a clean drain it returns nil. Otherwise its error names the handlers that
// overran the handoff timeout, whose work may be repeated.
//
// Once it has joined, Run outlasts any outage of the store. It returns when all
// its goroutines have ended, except those handlers. It can be called once.
func (c *Coordinator) Run(ctx context.Context) error {
	if c.started.Swap(true) {
		return errors.New("the coordinator has already been run")
	}
	if err := startup.RetryOnBoard(ctx, c.log, c.renewer.Board(), func() error { return c.renewer.Join(ctx) }); err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	defer context.AfterFunc(ctx, c.host.stopping)()
	var err error
	notes := c.newNotes()
	for err == nil && ctx.Err() == nil {
		notes = c.newNotes()
		if errors.Is(c.serve(ctx, notes), taker.ErrReset) {
			c.sitOut(ctx, notes)
		}
		if ctx.Err() == nil {
			err = c.rejoin(ctx)
		}
	}
	return errors.Join(err, c.leave(ctx, notes))
}

// serve runs one incarnation until it is lost, has drained, or meets a reset.
func (c *Coordinator) serve(ctx context.Context, notes *notes) error {
	incarnation := c.renewer.Context()
	renewing, stopRenewing := context.WithCancel(incarnation)
	t := taker.New(c.renewer, c.host, c.keys)
	var wg sync.WaitGroup
	wg.Go(func() { c.renewer.Run(renewing) })
	if c.renewer.Config().Capacity.LoadFloor > 0 {
		wg.Go(func() { c.host.storeLoads(renewing) })
	}
	wg.Go(func() {
		select {
		case <-ctx.Done():
			c.log.Info("draining")
			t.Drain()
		case <-renewing.Done():
		}
	})
	notes.publish(renewing) // before taking anything, so that whoever finds a holder finds its address
	wg.Go(func() { notes.keep(renewing) })
	err := t.Run(scale.With(incarnation, scale.From(ctx)))
	if incarnation.Err() == nil {
		c.host.stopAll() // while the worker lease is still being renewed
	}
	stopRenewing()
	wg.Wait()
	return err
}

func (c *Coordinator) rejoin(ctx context.Context) error {
	const problem = "not in the group; trying to join again"
	board := c.renewer.Board()
	defer board.Report(problem, "", nil)
	if cause := context.Cause(c.renewer.Context()); !errors.Is(cause, ErrHandedOver) {
		board.Report(problem, "", cause)
	}
	// Others allow half a lease duration after an outage for this to succeed.
	duration := c.renewer.Config().LeaseDuration
	backoff := pace.Backoff{Min: duration / 100, Max: duration / 10}
	for {
		err := c.renewer.Join(ctx)
		if err == nil || errors.Is(err, ErrSuperseded) {
			return err
		}
		if !backoff.Wait(ctx) {
			return nil
		}
		board.Report(problem, "", err)
	}
}

func (c *Coordinator) leave(ctx context.Context, notes *notes) error {
	c.host.stopAll()
	stuck := c.host.overrunError()
	// A release that follows a write of unknown outcome takes three calls.
	timeout := max(leaveTimeout, 3*c.renewer.Config().CallTimeout())
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
	defer cancel()
	if err := c.renewer.Leave(ctx); err != nil {
		return errors.Join(stuck, fmt.Errorf("leaving the group, so the last progress may not be stored: %w", err))
	}
	notes.withdraw(ctx)
	c.log.Info("left the group")
	return stuck
}

// Refresh asks the group to call Discover soon, because the keys have changed.
func (c *Coordinator) Refresh() { c.renewer.Mark() }

// SetKeyPrefixes replaces [Config.KeyPrefixes]. Leases under a prefix that is
// gone are handed over, and keep their progress.
func (c *Coordinator) SetKeyPrefixes(prefixes ...string) error {
	return c.renewer.SetKeyPrefixes(prefixes...)
}

// Health returns what is wrong now: handlers that fail or hang, calls to the
// store that fail, and on the group's leader the leases that nobody holds.
func (c *Coordinator) Health() []health.Problem { return c.renewer.Board().Problems() }
