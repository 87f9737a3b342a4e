package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/shardlease/shardlease/coordinator"
	"github.com/shardlease/shardlease/refresher"
)

// A KCLSource is for a [Source] that KCL can read too. Only such a source can have its
// leases in a KCL table. Its readers take [refresher.Latest] as [refresher.AtTimestamp].
type KCLSource interface {
	// KCLStream names the stream.
	KCLStream() refresher.KCLStream
	// CheckPosition returns an error that wraps [refresher.ErrInvalid] if the
	// position is not one of that shard's.
	CheckPosition(ctx context.Context, shard, position string) error
}

var errNoInstant = fmt.Errorf("%w start: KCL left a lease at AT_TIMESTAMP and does not store the time; "+
	"give the time that the Java workers are configured with, by --from or consumer.At", refresher.ErrInvalid)

// A takeover is a KCL table as it was found.
type takeover struct {
	rows        map[string][]refresher.Lease // by prefix
	named       map[string][]string          // those prefixes, by stream name
	multiStream bool
	pins        refresher.Listing
}

// adopt gives the streams the keys that KCL uses, if the table is KCL's. It writes no row.
func (c *Consumer) adopt(ctx context.Context, streams []*stream) error {
	traits, err := c.cfg.Store.Open(ctx, refresher.Leases)
	if err != nil || !traits.KCL {
		return err
	}
	for _, s := range streams {
		if s.can.KCL == nil {
			return fmt.Errorf("%w: it has KCL's layout, which is for Kinesis shards alone; give %q a native table", refresher.ErrTable, s.source.Name())
		}
	}
	t, err := c.readKCL(ctx)
	if err != nil {
		return err
	}
	prefixes := map[string]bool{}
	for _, s := range streams {
		if s.prefix, err = t.prefixOf(s); err != nil {
			return err
		}
		if other, err := c.stream(s.prefix); prefixes[s.prefix] || err == nil && other != s {
			return fmt.Errorf("%w stream %q: in this KCL table its lease keys would be those of another stream; "+
				"a single-stream application's table has room for one", refresher.ErrInvalid, s.source.Name())
		}
		prefixes[s.prefix], s.kcl, s.tableCreated = true, true, traits.Created
		// Java workers have no time for an AT_TIMESTAMP that they were not configured with.
		if s.start.Created = s.now; s.cfg.From.IsLatest() {
			s.start.Position = refresher.Latest
		}
		if err := t.check(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

func (c *Consumer) readKCL(ctx context.Context) (t takeover, err error) {
	leases, err := c.rows(refresher.Leases).List(ctx, refresher.Consistent)
	if err != nil {
		return t, err
	}
	t.rows, t.named, t.multiStream = map[string][]refresher.Lease{}, map[string][]string{}, len(c.cfg.Sources) != 1
	for _, row := range leases.Leases {
		prefix := row.Prefix()
		if t.rows[prefix] = append(t.rows[prefix], row); len(t.rows[prefix]) == 1 {
			named, _ := refresher.ParseKCLStream(prefix)
			t.named[named.Name] = append(t.named[named.Name], prefix)
		}
	}
	if len(t.rows) > 0 {
		t.multiStream = len(t.rows[""]) < len(leases.Leases)
	}
	if _, err = c.cfg.Store.Open(ctx, refresher.Streams); err == nil {
		t.pins, err = c.rows(refresher.Streams).List(ctx, refresher.Consistent)
	} else if c.planning && errors.Is(err, refresher.ErrTable) {
		return t, nil // a read-only store has not made the roster table
	}
	return t, err
}

// prefixOf goes by the rows, since the account and the epoch in them are whatever KCL's user chose.
func (t takeover) prefixOf(s *stream) (string, error) {
	if !t.multiStream {
		for _, pin := range t.pins.Leases {
			if pin.Key != s.source.Name() {
				return "", fmt.Errorf("%w stream %q: this KCL table is a single-stream application's, and holds the leases of %q", refresher.ErrInvalid, s.source.Name(), pin.Key)
			}
		}
		return "", nil
	}
	own := s.can.KCL.KCLStream()
	prefixes := t.named[own.Name]
	if ours := slices.DeleteFunc(slices.Clone(prefixes), func(prefix string) bool { return !strings.HasPrefix(prefix, own.Account+":") }); len(ours) > 0 {
		prefixes = ours
	}
	switch {
	case len(prefixes) == 0 || slices.Contains(prefixes, own.Prefix()):
		return own.Prefix(), nil
	case len(prefixes) == 1:
		return prefixes[0], nil
	default:
		return "", fmt.Errorf("%w stream %q: the KCL table has leases for it under each of %q, and none has its account and creation time; delete those that are out of use",
			refresher.ErrInvalid, s.source.Name(), prefixes)
	}
}

// check refuses leases that this stream cannot go on from.
func (t takeover) check(ctx context.Context, s *stream) error {
	rows := t.rows[s.prefix]
	pin, pinned := t.pins.Find(s.source.Name())
	if !s.planning && s.instant(pin.Checkpoint).IsZero() && slices.ContainsFunc(rows, func(row refresher.Lease) bool {
		return row.Checkpoint.Position == refresher.AtTimestamp && row.Checkpoint.Time.IsZero()
	}) {
		return fmt.Errorf("stream %q: %w", s.source.Name(), errNoInstant)
	}
	if pinned || len(rows) == 0 {
		return nil
	}
	err := s.owns(ctx, rows)
	if errors.Is(err, refresher.ErrInvalid) {
		return fmt.Errorf("the leases in the KCL table are not those of stream %q; if it was created again, start over in a new table: %w", s.source.Name(), err)
	}
	return err
}

// owns looks for signs that the rows are another stream's, since they may not
// name theirs. Their checkpoints would be deleted as those of expired shards.
func (s *stream) owns(ctx context.Context, rows []refresher.Lease) error {
	listed, err := s.source.Shards(ctx)
	if err != nil {
		return err
	}
	ranges, newest := map[string]refresher.HashRange{}, ""
	for _, shard := range listed {
		ranges[shard.ID], newest = shard.HashRange, max(newest, shard.ID)
	}
	tried := false
	for _, row := range rows {
		id := strings.TrimPrefix(row.Key, s.prefix)
		switch hashes, exists := ranges[id]; {
		case id > newest:
			return fmt.Errorf("%w lease %q: the stream has never had that shard", refresher.ErrInvalid, row.Key)
		case !exists:
		case row.HashRange != refresher.HashRange{} && row.HashRange != hashes:
			return fmt.Errorf("%w lease %q: the shard has other hash keys", refresher.ErrInvalid, row.Key)
		case !tried && !row.Finished() && !row.Checkpoint.AtStart():
			tried = true
			if err := s.can.KCL.CheckPosition(ctx, id, row.Checkpoint.Position); err != nil {
				return err
			}
		}
	}
	return nil
}

// instant returns the time that the user has given, to this worker or to the
// first. Of two it is the earlier, which skips nothing.
func (s *stream) instant(pin refresher.Checkpoint) time.Time {
	given := s.cfg.From.Time()
	if pin.Position == refresher.AtTimestamp && (given.IsZero() || pin.Time.Before(given)) {
		return pin.Time
	}
	return given
}

// startShard pins a start that KCL left open, before the shard is read from it.
// A lease at LATEST may be owed any record since its table was made.
func (c *Consumer) startShard(ctx context.Context, lease *coordinator.Lease) error {
	s, err := c.stream(lease.Key())
	if at := lease.Progress().Checkpoint; err == nil && s.kcl && at.AtStart() && at.Position != refresher.TrimHorizon && at.Time.IsZero() {
		instant := s.instant(s.start)
		if instant.IsZero() && at.Position == refresher.AtTimestamp {
			return errNoInstant
		} else if instant.IsZero() {
			instant = cmp.Or(s.tableCreated, s.start.Created)
		}
		if err := lease.Update(ctx, func(p *coordinator.Progress) { p.Checkpoint.Time = instant }); err != nil {
			return err
		}
	}
	return c.runShard(ctx, lease)
}
