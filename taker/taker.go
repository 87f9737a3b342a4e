package taker

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardlease/shardlease/health"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/internal/scale"
	"github.com/shardlease/shardlease/refresher"
	"github.com/shardlease/shardlease/renewer"
)

// A Host runs the leases that a Taker gains. Its methods are called concurrently.
type Host interface {
	// Start begins work on a lease, without blocking.
	Start(renewer.Held)
	// HandOver stops the work on a lease and releases it.
	// It returns when that is done, or when ctx ends.
	HandOver(ctx context.Context, grant Grant)
	// Stuck reports whether earlier work on the key has failed to stop.
	Stuck(key string) bool
}

// A Taker balances leases for one incarnation of a worker. What it has observed
// ends with that incarnation, so after an outage nobody is judged by old clocks.
type Taker struct {
	renewer *renewer.Renewer
	cfg     renewer.Config
	board   *health.Board
	key     string
	host    Host
	keys    Keys
	limits  scale.Limits

	roster   roster
	lastLead atomic.Pointer[refresher.Worker] // the latest status that had a total
	asks     asks
	gifts    gifts
	trouble  trouble
	// census is the leader's latest, and nil in other workers.
	census atomic.Pointer[census]

	requests atomic.Pointer[requests]
	heard    atomic.Bool // the roster has been read
	stopping atomic.Bool
	stop     context.CancelCauseFunc // ends Run

	pollBell, seekBell, keysBell pace.Bell
	wg                           sync.WaitGroup
}

// New returns a Taker for the renewer's current incarnation.
func New(r *renewer.Renewer, host Host, keys Keys) *Taker {
	t := &Taker{
		renewer: r, cfg: r.Config(), board: r.Board(), key: r.Key(), host: host, keys: keys,
		roster:   roster{me: r.Key(), members: map[string]member{}},
		asks:     asks{watched: map[refresher.Want]time.Time{}},
		gifts:    gifts{leaving: map[string]bool{}, ignored: map[string]int64{}},
		pollBell: pace.NewBell(), seekBell: pace.NewBell(), keysBell: pace.NewBell(),
	}
	t.requests.Store(&requests{})
	t.trouble.rest = pace.Backoff{Min: t.cfg.LeaseDuration, Max: 6 * t.cfg.LeaseDuration}
	return t
}

// Run works until ctx ends, which it must by the end of the incarnation, or
// until a drain has gone as far as it can. The renewer must be running too.
// It returns nil or [ErrReset].
func (t *Taker) Run(ctx context.Context) error {
	t.limits = scale.From(ctx)
	ctx, t.stop = context.WithCancelCause(ctx)
	t.wg.Go(func() { t.seek(ctx) })
	t.wg.Go(func() { t.syncKeys(ctx) })
	t.wg.Go(func() { t.startChildren(ctx) })
	t.poll(ctx)
	t.stop(nil)
	t.wg.Wait()
	t.resign()
	for _, problem := range []string{problemRoster, problemEnding, problemClash, problemTaking, problemListing, problemUnreadableWorker} {
		t.board.Replace(problem, nil)
	}
	if errors.Is(context.Cause(ctx), ErrReset) {
		return ErrReset
	}
	return nil
}

// Drain invites the other workers to ask for this one's leases. Run returns
// when all have been asked for, or nobody is left to ask.
func (t *Taker) Drain() {
	t.stopping.Store(true)
	t.invite()
}

func (t *Taker) invite() {
	t.renewer.Publish(func(w *refresher.Worker) { w.State = refresher.Draining })
	t.gifts.touch()
	t.dropAsks()
	t.pollBell.Ring()
}

func (t *Taker) draining() bool { return t.renewer.Status().State == refresher.Draining }

// report leaves out failures that come only of being stopped.
func (t *Taker) report(ctx context.Context, problem string, err error) {
	if ctx.Err() == nil {
		t.board.Report(problem, "", err)
	}
}

// beat is the taker's unit of time: a second, or less with short leases.
func (t *Taker) beat() time.Duration { return min(time.Second, t.cfg.LeaseDuration/5) }
