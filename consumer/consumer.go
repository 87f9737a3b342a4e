package consumer

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"time"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/health"
	"github.com/shardlease/shardlease/internal/logs"
	"github.com/shardlease/shardlease/internal/startup"
	"github.com/shardlease/shardlease/refresher"
	"github.com/shardlease/shardlease/renewer"
)

// DefaultCheckpointEvery is the default of [Config.CheckpointEvery].
const DefaultCheckpointEvery = 10 * time.Second

const minCheckpointEvery = 10 * time.Millisecond

// Config describes a consumer. It needs a Store, a Source and a Handler.
type Config struct {
	Store   refresher.Store
	Source  Source
	Handler Handler
	// From is where a group starts on a stream that it has never read. The
	// default is the oldest record. It is stored once, and then has no effect.
	From Start
	// CheckpointEvery is how often a shard's position is stored, if it moved. It
	// is always stored when the shard is handed over. The default is 10 s.
	CheckpointEvery time.Duration

	coordinator.Options
}

// A Handler handles a batch. It is called for many shards at once, and for each
// shard with one batch at a time.
//
// Returning nil means that every record is done with. After an error or a panic
// it is called again with the same batch, after a delay, for as long as it
// takes. ctx ends if the shard is lost; a planned move waits for the handler.
type Handler func(ctx context.Context, batch Batch) error

// A Batch is one or more consecutive records of a shard.
type Batch struct {
	Stream, Shard string
	Records       []Record
	// Fence is greater than it was for any earlier holder of the shard.
	Fence int64
}

// A Consumer is one worker.
type Consumer struct {
	cfg         Config
	prefix      string
	coordinator *coordinator.Coordinator
	pin         pin // set before the coordinator runs
}

// New checks the settings and returns a Consumer. It makes no calls.
func New(cfg Config) (*Consumer, error) {
	switch {
	case cfg.Source == nil:
		return nil, fmt.Errorf("%w source: none given", refresher.ErrInvalid)
	case cfg.Handler == nil:
		return nil, fmt.Errorf("%w handler: none given", refresher.ErrInvalid)
	case cfg.CheckpointEvery != 0 && cfg.CheckpointEvery < minCheckpointEvery:
		return nil, fmt.Errorf("%w checkpoint interval %v: it must be at least %v", refresher.ErrInvalid, cfg.CheckpointEvery, minCheckpointEvery)
	}
	if err := refresher.CheckName("stream name", cfg.Source.Name(), refresher.MaxName); err != nil {
		return nil, err
	}
	cfg.CheckpointEvery = cmp.Or(cfg.CheckpointEvery, DefaultCheckpointEvery)
	cfg.Group = cmp.Or(cfg.Group, renewer.DefaultGroup)
	cfg.Logger = logs.OrDefault(cfg.Logger)
	c := &Consumer{cfg: cfg, prefix: url.PathEscape(cfg.Source.Name()) + "/"}
	var err error
	c.coordinator, err = coordinator.New(coordinator.Config{
		Store: cfg.Store, Handler: c.runShard, Discover: c.discover, KeyPrefix: c.prefix, Options: cfg.Options,
	})
	if err != nil {
		return nil, err
	}
	return c, nil
}

// Run consumes until ctx is cancelled, and then hands its shards over, as
// [coordinator.Coordinator.Run] does.
func (c *Consumer) Run(ctx context.Context) error {
	if err := startup.Retry(ctx, c.cfg.Logger, func() error { return c.prepare(ctx) }); err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	return c.coordinator.Run(ctx)
}

// Health returns what is wrong now, such as shards that cannot be read or handled.
func (c *Consumer) Health() []health.Problem { return c.coordinator.Health() }

func (c *Consumer) discover(ctx context.Context) ([]coordinator.Spec, error) {
	shards, err := c.cfg.Source.Shards(ctx)
	if err != nil {
		return nil, err
	}
	// Checked after the listing, so that the shards are known to be the pinned stream's.
	stream, err := c.cfg.Source.Describe(ctx)
	if err != nil {
		return nil, err
	}
	if err := c.checkSame(stream); err != nil {
		return nil, err
	}
	listed := make(map[string]bool, len(shards))
	for _, shard := range shards {
		listed[shard.ID] = true
	}
	specs := make([]coordinator.Spec, len(shards))
	for i, shard := range shards {
		specs[i] = coordinator.Spec{Key: c.prefix + shard.ID, Start: c.pin.start}
		for _, parent := range shard.Parents {
			if listed[parent] {
				specs[i].Parents = append(specs[i].Parents, c.prefix+parent)
			}
		}
	}
	return specs, nil
}
