package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"go.uber.org/zap"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/health"
	"github.com/shardlease/shardlease/internal/guard"
	"github.com/shardlease/shardlease/internal/startup"
	"github.com/shardlease/shardlease/metrics"
	"github.com/shardlease/shardlease/refresher"
)

// A Consumer is one worker.
type Consumer struct {
	cfg         Config
	coordinator *coordinator.Coordinator
	budget      *budget
	evidence    evidence
	mirrored    *mirrored
	fatal       chan error
	preparing   *health.Board // what keeps streams from being started

	mu       sync.Mutex
	streams  map[string]*stream // by name
	prefixes map[string]*stream // those that have been prepared
	runs     map[*run]bool
	planning bool // it is only to give [Beginnings]
}

// New checks the settings and returns a Consumer. It makes no calls.
func New(cfg Config) (*Consumer, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, err
	}
	c := &Consumer{
		cfg: cfg, budget: &budget{limit: cfg.ReadAhead, borrowers: map[*Buffer]int{}}, fatal: make(chan error, 1),
		mirrored: &mirrored{held: map[*run]bool{}, parted: rounds{}},
		streams:  map[string]*stream{}, prefixes: map[string]*stream{}, runs: map[*run]bool{},
		preparing: health.NewBoard(cfg.Logger),
	}
	for _, source := range cfg.Sources {
		s, err := c.newStream(source)
		if err != nil {
			return nil, err
		}
		c.streams[source.Name()] = s
	}
	// The key prefixes depend on the table, so Run sets them.
	c.coordinator, err = coordinator.New(coordinator.Config{
		Store: cfg.Store, Handler: c.startShard, Discover: c.discover, Forget: c.forget, Options: cfg.Options,
	})
	if err != nil {
		return nil, err
	}
	return c, nil
}

// Run consumes until ctx is cancelled, and then hands its shards over, as
// [coordinator.Coordinator.Run] does. It also stops, with [ErrRecreated], if a
// stream turns out to have been deleted and created again.
func (c *Consumer) Run(ctx context.Context) error {
	c.mu.Lock()
	streams := slices.Collect(maps.Values(c.streams))
	c.mu.Unlock()
	err := c.prepare(ctx, streams...)
	if err == nil {
		err = c.changeStreams(func() { c.activate(streams...) })
	}
	if err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	ctx, drain := context.WithCancel(ctx)
	reporting, stopReporting := context.WithCancel(context.WithoutCancel(ctx))
	var fatal error
	var wg sync.WaitGroup
	wg.Go(func() { c.reportLag(reporting) })
	wg.Go(func() { c.mirror(reporting) })
	wg.Go(func() {
		select {
		case fatal = <-c.fatal:
			drain()
		case <-ctx.Done():
		}
	})
	err = c.coordinator.Run(ctx)
	drain()
	stopReporting()
	wg.Wait()
	return errors.Join(fatal, err)
}

// prepare checks every stream before it writes anything for any of them.
func (c *Consumer) prepare(ctx context.Context, streams ...*stream) error {
	var steps []func(context.Context) error
	for _, s := range streams {
		steps = append(steps, s.describe)
	}
	for _, s := range streams {
		steps = append(steps, s.source.Open)
	}
	steps = append(steps, func(ctx context.Context) error { return c.adopt(ctx, streams) })
	for _, s := range streams {
		steps = append(steps, s.pin)
	}
	for _, step := range steps {
		if err := startup.RetryOnBoard(ctx, c.cfg.Logger, c.preparing, func() error { return step(ctx) }); err != nil {
			return err
		}
	}
	return nil
}

// activate leaves out a stream that was removed while it was being prepared. It needs c.mu.
func (c *Consumer) activate(streams ...*stream) {
	for _, s := range streams {
		if c.streams[s.source.Name()] == s {
			c.prefixes[s.prefix] = s
		}
	}
}

// Add starts consuming another stream, once it has checked it. Its shards are
// shared only among the workers that have it, so add it to all of them.
func (c *Consumer) Add(ctx context.Context, source Source) error {
	s, err := c.newStream(source)
	if err == nil {
		err = c.prepare(ctx, s)
	}
	if err != nil {
		return err
	}
	// Another call may have added this name while this one was checking the stream.
	added := false
	err = c.changeStreams(func() {
		added = c.streams[source.Name()] == nil
		if added {
			c.streams[source.Name()] = s
			c.activate(s)
		}
	})
	if err == nil && !added {
		return errGivenTwice(source.Name())
	}
	return err
}

// Remove stops consuming a stream. It does not wait for its shards to be handed
// over, and leaves their checkpoints, so the stream can be added again.
func (c *Consumer) Remove(name string) error {
	s := c.named(name)
	if s == nil {
		return errNotConsumed(name)
	}
	return c.changeStreams(func() {
		delete(c.streams, name)
		maps.DeleteFunc(c.prefixes, func(_ string, other *stream) bool { return other == s })
	})
}

func (c *Consumer) changeStreams(change func()) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	return c.coordinator.SetKeyPrefixes(slices.Collect(maps.Keys(c.prefixes))...)
}

// Health returns what is wrong now, such as shards that cannot be read or handled.
func (c *Consumer) Health() []health.Problem {
	return append(c.preparing.Problems(), c.coordinator.Health()...)
}

func (c *Consumer) named(name string) *stream {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.streams[name]
}

// stream returns the stream of a prefix or a lease key. Our prefixes end at the
// first slash, and KCL's at the last colon, if any.
func (c *Consumer) stream(key string) (*stream, error) {
	prefix := key[:cmp.Or(strings.IndexByte(key, '/')+1, strings.LastIndexByte(key, ':')+1)]
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.prefixes[prefix]; s != nil {
		return s, nil
	}
	return nil, errNotConsumed(strings.TrimRight(prefix, "/:"))
}

func errGivenTwice(name string) error {
	return fmt.Errorf("%w stream %q: it is given twice", refresher.ErrInvalid, name)
}

func errNotConsumed(name string) error {
	return fmt.Errorf("%w stream %q: this worker does not consume it", refresher.ErrInvalid, name)
}

func (c *Consumer) rows(kind refresher.Kind) *refresher.Refresher {
	return refresher.New(c.cfg.Store, refresher.Space{Kind: kind, Group: c.cfg.Group}, pinTimeout)
}

func (c *Consumer) discover(ctx context.Context, prefix string) ([]coordinator.Spec, error) {
	s, err := c.stream(prefix)
	if err != nil {
		return nil, err
	}
	return s.discover(ctx)
}

func (c *Consumer) forget(key string, last refresher.Progress) bool {
	s, err := c.stream(key)
	if err != nil {
		return false
	}
	if s.can.Locator != nil { // such a source never loses a shard
		return false
	}
	if !last.Finished() {
		c.dataLost(s, strings.TrimPrefix(key, s.prefix),
			fmt.Errorf("the shard left the stream before it was read to its end; its checkpoint was %s", last.Checkpoint.Position))
	}
	return true
}

func (c *Consumer) dataLost(s *stream, shard string, cause error) {
	c.cfg.Logger.Error("data lost", zap.String("stream", s.source.Name()), zap.String("shard", shard), zap.Error(cause))
	c.cfg.Metrics.Add(metrics.DataLost, metrics.Labels{Group: c.cfg.Group}, 1)
	if c.cfg.DataLost != nil {
		if err := guard.Call(func() error {
			c.cfg.DataLost(s.source.Name(), shard, cause)
			return nil
		}); err != nil {
			c.cfg.Logger.Error("DataLost failed", zap.Error(err))
		}
	}
}
