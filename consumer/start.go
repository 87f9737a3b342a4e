package consumer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/shardlease/shardlease/refresher"
)

// Start is a place to start reading. The zero value is the oldest record.
type Start struct {
	latest bool
	at     time.Time
}

// Latest starts with the records that arrive from the second in which the group first runs.
func Latest() Start { return Start{latest: true} }

// At starts with the records that arrived at or after t.
func At(t time.Time) Start { return Start{at: t} }

func (s Start) checkpoint(stream Stream) (refresher.Checkpoint, error) {
	switch {
	case s.latest:
		return refresher.Checkpoint{Position: refresher.AtTimestamp, Time: stream.Now}, nil
	case !s.at.After(time.Unix(0, 0)):
		return refresher.Checkpoint{Position: refresher.TrimHorizon}, nil
	case s.at.After(stream.Now.Add(time.Second)): // Now was rounded down
		return refresher.Checkpoint{}, fmt.Errorf("%w start %s: it is in the future, as the stream's clock says %s",
			refresher.ErrInvalid, s.at.Format(time.RFC3339), stream.Now.Format(time.RFC3339))
	}
	return refresher.Checkpoint{Position: refresher.AtTimestamp, Time: s.at}, nil
}

// A pin is what the first worker of a group stored about a stream. If each
// holder resolved "latest" for itself, a move before the first checkpoint would
// skip records.
type pin struct {
	streamID string
	start    refresher.Checkpoint
}

const (
	fieldStreamID = "streamId"
	pinTimeout    = 5 * time.Second
)

// prepare checks the stream before it touches the store, and then pins it.
func (c *Consumer) prepare(ctx context.Context) error {
	stream, err := c.cfg.Source.Describe(ctx)
	if err != nil {
		return err
	}
	if err := c.cfg.Source.CheckAccess(ctx); err != nil {
		return err
	}
	start, err := c.cfg.From.checkpoint(stream)
	if err != nil {
		return err
	}
	traits, err := c.cfg.Store.Open(ctx, refresher.Leases)
	if err != nil {
		return err
	}
	if traits.KCL {
		return fmt.Errorf("%w: it has KCL's layout, and a consumer cannot take over KCL's checkpoints; use a native table", refresher.ErrTable)
	}
	if _, err := c.cfg.Store.Open(ctx, refresher.Streams); err != nil {
		return err
	}
	name := c.cfg.Source.Name()
	pins := refresher.New(c.cfg.Store, refresher.Space{Kind: refresher.Streams, Group: c.cfg.Group}, pinTimeout)
	_, err = pins.Create(ctx, refresher.Lease{
		Key: name, Progress: refresher.Progress{Checkpoint: start, Fields: map[string]string{fieldStreamID: stream.ID}},
	})
	if err != nil && !errors.Is(err, refresher.ErrConflict) {
		return err
	}
	row, err := pins.Get(ctx, name)
	if err != nil {
		return err
	}
	c.pin = pin{streamID: row.Fields[fieldStreamID], start: row.Checkpoint}
	if !row.Checkpoint.Equal(start) {
		c.cfg.Logger.Info("the group has read this stream before, so it resumes and the start setting has no effect", zap.String("stream", name))
	}
	return c.checkSame(stream)
}

func (c *Consumer) checkSame(stream Stream) error {
	if stream.ID != c.pin.streamID {
		return fmt.Errorf("%w stream %q: it was deleted and created again (%s, not %s), so the checkpoints of group %q do not apply; use a new group",
			refresher.ErrInvalid, c.cfg.Source.Name(), stream.ID, c.pin.streamID, c.cfg.Group)
	}
	return nil
}
