package renewer

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"

	"go.uber.org/zap"

	"github.com/shardlease/shardlease/internal/expiry"
	"github.com/shardlease/shardlease/internal/guard"
	"github.com/shardlease/shardlease/internal/logs"
	"github.com/shardlease/shardlease/metrics"
	"github.com/shardlease/shardlease/refresher"
)

// Defaults.
const (
	DefaultGroup         = "default"
	DefaultLeaseDuration = expiry.DefaultDuration
)

// Config describes a worker. Only Store is required.
type Config struct {
	Store refresher.Store
	// Group names the workers that share a set of leases. The default is "default".
	Group string
	// WorkerID names this worker. The default is the host name and process id.
	WorkerID string
	// Exclusive vouches that any earlier process with this WorkerID is dead, so
	// that its leases can be picked up at once.
	Exclusive bool
	// KeyPrefixes limits the worker to the leases made for one of them. The default is "" alone.
	KeyPrefixes []string
	// LeaseDuration is how long a silent worker keeps its leases. The default is 10 s.
	LeaseDuration time.Duration
	Renewal       Mode
	Capacity      refresher.Capacity
	// Logger defaults to warnings and errors on standard error.
	Logger  *zap.Logger
	Metrics metrics.Recorder
}

// Mode says what is renewed.
type Mode int

// The renewal modes.
const (
	// Auto is PerLease on a KCL table, and otherwise PerWorker.
	Auto Mode = iota
	// PerWorker renews only the worker lease.
	PerWorker
	// PerLease also renews every lease.
	PerLease
)

func (c Config) withDefaults() (Config, error) {
	if c.WorkerID == "" {
		if c.Exclusive {
			return c, fmt.Errorf("%w worker id: an exclusive id must be given", refresher.ErrInvalid)
		}
		host, err := os.Hostname()
		if err != nil {
			return c, fmt.Errorf("%w worker id: none given, and no host name: %w", refresher.ErrInvalid, err)
		}
		c.WorkerID = fmt.Sprintf("%.200s-%d", host, os.Getpid())
	}
	if len(c.KeyPrefixes) == 0 {
		c.KeyPrefixes = []string{""}
	}
	c.Group = cmp.Or(c.Group, DefaultGroup)
	c.LeaseDuration = cmp.Or(c.LeaseDuration, DefaultLeaseDuration)
	c.Logger = logs.OrDefault(c.Logger).With(zap.String("group", c.Group), zap.String("worker", c.WorkerID))
	c.Metrics = guard.Recorder(c.Metrics)
	return c, c.check()
}

func (c Config) check() error {
	errs := []error{
		refresher.CheckName("group", c.Group, refresher.MaxName),
		refresher.CheckName("worker id", c.WorkerID, refresher.MaxName),
		c.Capacity.Check(),
		expiry.CheckDuration(c.LeaseDuration),
	}
	if c.Store == nil {
		errs = append(errs, fmt.Errorf("%w store: none given", refresher.ErrInvalid))
	}
	if c.Renewal < Auto || c.Renewal > PerLease {
		errs = append(errs, fmt.Errorf("%w renewal mode %d", refresher.ErrInvalid, c.Renewal))
	}
	return errors.Join(errs...)
}

// CallTimeout is how long one read or write of a row may take.
func (c Config) CallTimeout() time.Duration { return expiry.CallTimeout(c.LeaseDuration) }

// Rows returns a refresher of one of the group's spaces.
func (c Config) Rows(kind refresher.Kind) *refresher.Refresher {
	return refresher.New(c.Store, refresher.Space{Kind: kind, Group: c.Group}, c.CallTimeout())
}

func (c Config) renewEvery() time.Duration { return expiry.RenewEvery(c.LeaseDuration) }

func (c Config) deadline(sent time.Time) time.Time { return expiry.Deadline(sent, c.LeaseDuration) }
