package consumer

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.uber.org/zap"

	"github.com/shardlease/shardlease/refresher"
)

// pin reads the stream's row, and creates it if the group is new to the stream.
func (s *stream) pin(ctx context.Context) error {
	if _, err := s.cfg.Store.Open(ctx, refresher.Streams); err != nil {
		return err
	}
	pins := s.rows(refresher.Streams)
	row, err := pins.Get(ctx, s.source.Name())
	if errors.Is(err, refresher.ErrNotFound) {
		row, err = s.createPin(ctx, pins)
	}
	if err == nil && row.Fields[refresher.FieldStreamID] == "" && s.id != "" {
		err = s.identify(ctx, pins.Handle(row))
	}
	if err != nil {
		return err
	}
	if row.Checkpoint.Position != s.start.Position || !row.Checkpoint.Time.Equal(s.start.Time) {
		s.cfg.Logger.Info("the group has read this stream before, so it resumes and the start setting has no effect", zap.String("stream", row.Key))
	}
	s.start, s.pinned = row.Checkpoint, row.Progress
	return s.same(row.Fields[refresher.FieldStreamID], s.id)
}

// identify stores the stream's id in a row that was made without it, as by an import from KCL's table.
func (s *stream) identify(ctx context.Context, pin *refresher.Handle) error {
	if s.can.KCL != nil {
		leases, err := s.rows(refresher.Leases).List(ctx, refresher.Consistent)
		if err == nil {
			err = s.owns(ctx, slices.DeleteFunc(leases.Leases, func(row refresher.Lease) bool { return row.Prefix() != s.prefix }))
		}
		if err != nil {
			return fmt.Errorf("checking that the imported leases are those of stream %q: %w", s.source.Name(), err)
		}
	}
	return pin.Amend(ctx, pinTimeout, func(l *refresher.Lease) bool {
		l.Fields = map[string]string{refresher.FieldStreamID: s.id, refresher.FieldStarts: l.Fields[refresher.FieldStarts]}
		return true
	})
}

// createPin returns the row that is stored, which may be another worker's.
func (s *stream) createPin(ctx context.Context, pins *refresher.Refresher) (refresher.Lease, error) {
	row, err := s.newPin(ctx)
	if err != nil {
		return row, err
	}
	if _, err = pins.Create(ctx, row); err != nil && !errors.Is(err, refresher.ErrConflict) {
		return row, err
	}
	return pins.Get(ctx, row.Key)
}

func (s *stream) newPin(ctx context.Context) (row refresher.Lease, err error) {
	row = refresher.Lease{Key: s.source.Name(), Progress: refresher.Progress{Checkpoint: s.start, Fields: map[string]string{refresher.FieldStreamID: s.id}}}
	if locator := s.can.Locator; locator != nil {
		row.Fields[refresher.FieldStarts], err = locator.Locate(ctx, s.cfg.From)
	}
	return row, err
}
