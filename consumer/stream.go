package consumer

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/shardlease/shardlease/refresher"
)

// ErrRecreated means that a stream was deleted and created again under its
// name, so that the group's checkpoints do not apply to it.
var ErrRecreated = fmt.Errorf("%w stream: it was deleted and created again", refresher.ErrInvalid)

const (
	pinTimeout = 30 * time.Second
	// Kinesis describes only twenty streams a second for a whole account.
	verifyEvery        = time.Minute
	verifyAfterFailure = 10 * time.Second
)

// A stream is a source, and what the first worker of the group stored about it.
// If each holder resolved "latest" for itself, a move before the first
// checkpoint would skip records.
type stream struct {
	*Consumer
	source Source

	// Set before any shard runs.
	prefix       string
	kcl          bool // the leases are in a KCL table
	tableCreated time.Time
	id           string
	start        refresher.Checkpoint
	can          abilities

	filledLimit atomic.Int64 // for its shards' schedulers

	state     sync.Mutex
	pinned    refresher.Progress // of its row
	retention time.Duration
	now       time.Time // on the stream's clock, when it was last described
	described time.Time // the same moment on ours
	ended     endedShards
	verified  time.Time
	listed    []string // the shards at the last verification
}

// abilities are the optional parts of a [Stream].
type abilities struct {
	ShardsSince func(context.Context, time.Time) ([]ShardInfo, error)
	Locator     Locator
	Mirror      Mirror
	KCL         KCLSource
}

func (c *Consumer) newStream(source Source) (*stream, error) {
	if source == nil {
		return nil, fmt.Errorf("%w source: it is nil", refresher.ErrInvalid)
	}
	if err := refresher.CheckName("stream name", source.Name(), refresher.MaxName); err != nil {
		return nil, err
	}
	s := &stream{Consumer: c, source: source, prefix: refresher.StreamPrefix(source.Name())}
	if c.named(source.Name()) != nil {
		return nil, errGivenTwice(source.Name())
	}
	return s, refresher.CheckName("escaped stream name", s.prefix, refresher.MaxKey/2)
}

func (s *stream) describe(ctx context.Context) error {
	described, err := s.source.Describe(ctx)
	if err != nil {
		return err
	}
	s.id, s.retention = described.ID, described.Retention
	s.can = abilities{described.ShardsSince, described.Locator, described.Mirror, described.KCL}
	s.now, s.described, s.verified = described.Now, time.Now(), time.Now()
	s.start, err = s.cfg.From.checkpoint(described)
	return err
}

func (s *stream) same(pinned, found string) error {
	if pinned == found || pinned == "" || found == "" {
		return nil
	}
	return fmt.Errorf("%w: %q is now %s, and the checkpoints of group %q are for %s; to start over on it, run `shardlease reset --to oldest`",
		ErrRecreated, s.source.Name(), found, s.cfg.Group, pinned)
}

// verify stops the consumer if the stream is no longer the pinned one. It skips
// the check if there was one within age.
func (s *stream) verify(ctx context.Context, age time.Duration) error {
	s.state.Lock()
	due := time.Since(s.verified) >= age
	if due {
		s.verified = time.Now()
	}
	s.state.Unlock()
	if !due {
		return nil
	}
	described, err := s.source.Describe(ctx)
	if err != nil {
		return err
	}
	if err := s.same(s.id, described.ID); err != nil {
		if pin, _ := s.rows(refresher.Streams).Get(ctx, s.source.Name()); pin.Fields[refresher.FieldStreamID] == described.ID {
			err = fmt.Errorf("%w: the group has been reset to the new %q, so start this worker again", ErrRecreated, s.source.Name())
		}
		select {
		case s.fatal <- err:
		default:
		}
		return err
	}
	s.state.Lock()
	defer s.state.Unlock()
	s.retention, s.now, s.described = described.Retention, described.Now, time.Now()
	return nil
}

// idleEvery is how often an idle shard stores that it is still caught up, so
// that its old checkpoint is not later taken for a sign of lost data.
func (s *stream) idleEvery() time.Duration {
	s.state.Lock()
	defer s.state.Unlock()
	// The retention may have been lowered since, though never below a day.
	return min(s.retention/4, 6*time.Hour)
}
