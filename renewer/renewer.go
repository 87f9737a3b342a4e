package renewer

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/shardlease/shardlease/health"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/metrics"
	"github.com/shardlease/shardlease/refresher"
)

var (
	// ErrLost is the cause of a lease's end when the worker did not choose it.
	ErrLost = errors.New("lease lost")
	// ErrHandedOver is the cause of a lease's end when the worker gave it up.
	ErrHandedOver = errors.New("lease handed over")
	// ErrNotHeld refuses an update: the lease is not held, or not under that token.
	ErrNotHeld = errors.New("lease not held")
	// ErrSuperseded means that a later process has claimed this worker's id as exclusive.
	ErrSuperseded = errors.New("worker superseded")

	errAtCapacity    = fmt.Errorf("%w: the worker holds as many leases as it may", refresher.ErrConflict)
	errWorkerExpired = fmt.Errorf("%w: the worker lease was not renewed in time", ErrLost)
	errLeaseExpired  = fmt.Errorf("%w: it was not renewed in time", ErrLost)
	errNotJoined     = fmt.Errorf("%w: the worker has not joined", ErrLost)
)

// A Renewer holds one worker's leases. It is safe for concurrent use.
type Renewer struct {
	cfg            Config
	leases, roster *refresher.Refresher
	scope          atomic.Pointer[Scope]
	metKCL         atomic.Bool // a lease has passed from this worker to one of KCL's
	board          *health.Board
	changed        pace.Bell // for the taker
	childrenReady  pace.Bell // for the taker
	unpublished    pace.Bell // for the heartbeat

	joining      sync.Mutex // one Join at a time; guards the next five
	identity     refresher.Identity
	joinedBefore bool
	kcl          bool
	perLease     bool
	rivals       map[string]rival

	mu      sync.Mutex // guards current and what is in it; never held across a call
	current *incarnation
}

// New checks the settings and returns a Renewer that has not joined yet.
func New(cfg Config) (*Renewer, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, err
	}
	scope, err := newScope(cfg.KeyPrefixes)
	if err != nil {
		return nil, err
	}
	r := &Renewer{
		cfg: cfg, leases: cfg.Rows(refresher.Leases), roster: cfg.Rows(refresher.Roster),
		board: health.NewBoard(cfg.Logger), changed: pace.NewBell(), childrenReady: pace.NewBell(), unpublished: pace.NewBell(),
		identity: refresher.NewIdentity(cfg.WorkerID), current: notJoined(),
	}
	r.scope.Store(scope)
	r.leases.YieldTo(r.roster)
	return r, nil
}

// Config returns the settings, with the defaults filled in.
func (r *Renewer) Config() Config { return r.cfg }

// Leases returns the refresher of the group's leases.
func (r *Renewer) Leases() *refresher.Refresher { return r.leases }

// Roster returns the refresher of the group's worker leases.
func (r *Renewer) Roster() *refresher.Refresher { return r.roster }

// Board returns the worker's problems.
func (r *Renewer) Board() *health.Board { return r.board }

// Changed wakes one listener whenever [Renewer.Status] has changed.
func (r *Renewer) Changed() <-chan struct{} { return r.changed }

func (r *Renewer) labels(operation string) metrics.Labels {
	return metrics.Labels{Group: r.cfg.Group, Operation: operation}
}
