package landlord

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/shardlease/shardlease/internal/expiry"
	"github.com/shardlease/shardlease/internal/logs"
	"github.com/shardlease/shardlease/internal/tenancy"
	"github.com/shardlease/shardlease/refresher"
)

// Config describes a landlord. Only Store is required.
type Config struct {
	Store refresher.Store
	// Group keeps one set of resource names apart from others. The default is "default".
	Group string
	// Holder is shown as the holder of the leases acquired here, and need not be
	// unique. The default is the host name and process id.
	Holder string
	// Policy defaults to Limit(10*time.Second, time.Hour).
	Policy Policy
	// Logger defaults to warnings and errors on standard error.
	Logger *zap.Logger
}

// A Landlord grants leases. It is safe for concurrent use, and runs nothing in the background.
type Landlord struct {
	cfg       Config
	rows      *tenancy.Rows
	sightings *refresher.Refresher
	host      func() hostTime
	memory    memory
	queues    queues
}

// New checks the settings. The store is opened on first use.
func New(cfg Config) (*Landlord, error) {
	cfg.Group = cmp.Or(cfg.Group, "default")
	cfg.Holder = cmp.Or(cfg.Holder, tenancy.ProcessName())
	cfg.Logger = logs.OrDefault(cfg.Logger).With(zap.String("group", cfg.Group))
	if cfg.Policy == nil {
		cfg.Policy = Limit(expiry.DefaultDuration, time.Hour)
	}
	err := errors.Join(refresher.CheckName("group", cfg.Group, refresher.MaxName), refresher.CheckName("holder", cfg.Holder, refresher.MaxName))
	if cfg.Store == nil {
		err = errors.Join(err, fmt.Errorf("%w store: none given", refresher.ErrInvalid))
	}
	if err != nil {
		return nil, err
	}
	return &Landlord{
		cfg: cfg, host: readHostTime,
		rows:      tenancy.New(cfg.Store, refresher.Space{Kind: refresher.Resources, Group: cfg.Group}, ErrUnknownLease, refresher.Sightings),
		sightings: refresher.New(cfg.Store, refresher.Space{Kind: refresher.Sightings, Group: cfg.Group}, tenancy.BriefTimeout),
	}, nil
}

// Info describes a lease as it is stored.
type Info struct {
	Name, Holder string
	Fence        int64
	Fields       map[string]string
	// Duration is that of the latest grant or renewal.
	Duration time.Duration
	// RenewedAt estimates the store's time of that grant or renewal. It decides nothing.
	RenewedAt time.Time
	// Expired says that this landlord has seen the lease stand still for its duration.
	Expired bool
}

func describe(row tenancy.Row) Info {
	t := row.Timed
	return Info{
		Name: row.Key, Holder: t.Holder, Fence: t.Fence, Fields: row.Clone().Fields,
		Duration: t.Duration, RenewedAt: t.RenewedAt, Expired: row.Available(),
	}
}

// Lookup returns the lease on a resource, or [ErrUnknownLease] if it is free.
func (l *Landlord) Lookup(ctx context.Context, name string) (Info, error) {
	if err := (Request{Name: name}).check(); err != nil {
		return Info{}, err
	}
	row, err := l.rows.Read(ctx, name)
	if err != nil {
		return Info{}, classify(ctx, err)
	}
	if row.Owner == "" {
		return Info{}, fmt.Errorf("%w: %q is free", ErrUnknownLease, name)
	}
	return describe(l.memory.recall(row)), nil
}

// List returns the leases that have not been cancelled or reaped, sorted by name.
// If some rows are unreadable it returns the others, and an error that names them.
func (l *Landlord) List(ctx context.Context) ([]Info, error) {
	rows, err := l.held(ctx)
	infos := make([]Info, len(rows))
	for i, row := range rows {
		infos[i] = describe(row)
	}
	return infos, err
}

func (l *Landlord) held(ctx context.Context) (rows []tenancy.Row, err error) {
	listing, err := l.rows.List(ctx)
	if err != nil {
		return nil, classify(ctx, err)
	}
	for _, row := range listing.Rows {
		if row.Owner != "" {
			rows = append(rows, l.memory.recall(row))
		}
	}
	return rows, classify(ctx, listing.Err())
}
