package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/shardlease/shardlease/metrics"
	"github.com/shardlease/shardlease/refresher"
	"github.com/shardlease/shardlease/renewer"
	"github.com/shardlease/shardlease/taker"
)

// Config describes a coordinator. It needs a Store, a Handler, and either Keys
// or Discover.
type Config struct {
	Store   refresher.Store
	Handler Handler

	// Keys is a fixed set of keys to share. All workers should have the same:
	// while they differ, the list of the group's leader is the one that counts.
	Keys []string
	// Discover returns a set of keys that can change: those under one of
	// KeyPrefixes, or under "" if there are none. One worker of the group
	// calls it after [Coordinator.Refresh], and every lease duration, or less often if
	// thousands of keys are finished or waiting. A key that it
	// leaves out is retired, and keeps its progress in case it returns. So it
	// must fail rather than return only some.
	Discover func(ctx context.Context, prefix string) ([]Spec, error)
	// Forget, unless nil, is asked about a key that Discover leaves out, once its
	// children have run, and is given what it last held. If it reports that the key
	// never returns, the row is deleted. It may be asked more than once.
	// Keys are then taken to go parents first, so none is retired while a finished parent of it is listed.
	Forget func(key string, last Progress) (gone bool)
	// KeyPrefixes divide a group's keys. A worker runs only the keys that were
	// discovered under one of its prefixes. Workers whose prefixes differ are
	// as even as the keys that they have in common allow. With Keys there can be one at most.
	KeyPrefixes []string

	Options
}

// Options describe a worker. The zero value is right for most.
type Options struct {
	// Group names the workers that share a set of leases. The default is "default".
	Group string
	// WorkerID names this worker. The default is the host name and process id.
	// A worker that restarts under its id gets its leases back once they expire.
	WorkerID string
	// Exclusive vouches that any earlier process with this WorkerID is dead, as
	// for a StatefulSet's pod, so its leases are picked up at once. If it is
	// alive after all, it stops with [ErrSuperseded].
	Exclusive bool
	// Attributes, such as an address or a zone, are published for package
	// directory to find. They may take up to [MaxAttributes] bytes.
	Attributes map[string]string
	// LeaseDuration is how long a silent worker keeps its leases, so about how
	// long failover takes. The default is 10 s and the least is 1 s.
	LeaseDuration time.Duration
	// HandoffTimeout is how long a handler has to return once it is told to
	// stop. The default is 30 s, or three lease durations if that is longer.
	HandoffTimeout time.Duration
	// MaxLeases is the most leases this worker holds. Leases beyond the whole
	// fleet's capacity stay free, and Health names them. The default is no limit.
	MaxLeases int
	// Weight is this worker's size relative to the others, such as its number of
	// cores, from 1 to 1,000. Shares are in proportion. The default is 1.
	Weight int
	// BalanceByLoad makes workers exchange leases to even out the load that
	// handlers report with [Lease.AddLoad]. The counts stay as they are.
	BalanceByLoad bool
	// LoadFloor is the least load a second that is worth an exchange. The default
	// is 10,000, which suits bytes.
	LoadFloor int64
	// Renewal chooses between renewing once for the worker and renewing every
	// lease as well. The default does the latter only on a KCL table.
	Renewal renewer.Mode
	// Logger defaults to warnings and errors on standard error.
	Logger  *zap.Logger
	Metrics metrics.Recorder
}

// A Handler works on one lease until ctx ends or the lease is asked for. It is
// called in a goroutine of its own, and never twice at a time for one key.
//
// Returning [ErrFinished] completes the lease. A handler that returns anything
// else too early, or panics, is reported by [Coordinator.Health] and is called
// again after a delay.
type Handler func(ctx context.Context, lease *Lease) error

// Spec describes a lease that should exist.
type Spec = taker.Spec

// Progress is the part of a lease that a handler may change.
type Progress = refresher.Progress

var (
	// ErrFinished is returned by a handler whose work is complete. The lease is
	// never run again, and leases that have it as a parent may start.
	ErrFinished = errors.New("lease finished")
	// ErrHandedOver is the cause of a handler's context when the lease is given up in good order.
	ErrHandedOver = renewer.ErrHandedOver
	// ErrLost is the cause of a handler's context when another worker may soon hold the lease.
	ErrLost = renewer.ErrLost
	// ErrNotHeld refuses an update of a lease that was lost or handed over.
	ErrNotHeld = renewer.ErrNotHeld
	// ErrSuperseded is returned by Run when a later process claims its id as exclusive.
	ErrSuperseded = renewer.ErrSuperseded
)

// DefaultHandoffTimeout is the default of [Options.HandoffTimeout], for leases of up to 10 s.
const DefaultHandoffTimeout = 30 * time.Second

const defaultLoadFloor = 10_000

func (o Options) capacity() refresher.Capacity {
	capacity := refresher.Capacity{Max: o.MaxLeases, Weight: o.Weight}
	if o.BalanceByLoad {
		capacity.LoadFloor = cmp.Or(o.LoadFloor, defaultLoadFloor)
	}
	return capacity
}

func (c Config) check() error {
	switch {
	case c.Handler == nil:
		return fmt.Errorf("%w handler: none given", refresher.ErrInvalid)
	case (len(c.Keys) == 0) == (c.Discover == nil):
		return fmt.Errorf("%w keys: give either Keys or Discover", refresher.ErrInvalid)
	case c.Discover == nil && len(c.KeyPrefixes) > 1:
		return fmt.Errorf("%w keys: several prefixes need Discover", refresher.ErrInvalid)
	case c.LoadFloor != 0 && !c.BalanceByLoad:
		return fmt.Errorf("%w load floor: it has no effect without BalanceByLoad", refresher.ErrInvalid)
	case c.HandoffTimeout < 0:
		return fmt.Errorf("%w handoff timeout %v: it is negative", refresher.ErrInvalid, c.HandoffTimeout)
	}
	for _, key := range c.Keys {
		if err := (Spec{Key: key}).Check(strings.Join(c.KeyPrefixes, "")); err != nil {
			return err
		}
	}
	return nil
}

// handler reports a key that came from another worker's list, which most likely
// means that two applications share a group by mistake.
func (c Config) handler() Handler {
	if c.Discover != nil {
		return c.Handler
	}
	keys := slices.Sorted(slices.Values(c.Keys))
	return func(ctx context.Context, lease *Lease) error {
		if _, listed := slices.BinarySearch(keys, lease.Key()); !listed {
			lease.Report("workers disagree about the keys", errors.New("this one is not among this worker's Keys; give different applications different groups"))
		}
		return c.Handler(ctx, lease)
	}
}

func (c Config) keys() taker.Keys {
	if c.Discover != nil {
		return taker.Keys{Discover: c.Discover, Forget: c.Forget}
	}
	specs := make([]Spec, len(c.Keys))
	for i, key := range c.Keys {
		specs[i].Key = key
	}
	return taker.Keys{Discover: func(context.Context, string) ([]Spec, error) { return specs, nil }}
}
