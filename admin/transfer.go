package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/shardlease/shardlease/refresher"
)

// Export writes the group's checkpoints as JSON, with the keys of a native table.
// It only reads. stream names the stream of a single-stream KCL application's
// table, whose rows do not; it can be "" once a worker of ours has run there.
func (g Group) Export(ctx context.Context, w io.Writer, stream string) error {
	o, s, err := g.readSettled(ctx)
	if err != nil {
		return err
	}
	if len(s.Leases.Leases) == 0 {
		return fmt.Errorf("%w: group %q has no leases in this table", ErrRefused, o.group.Name())
	}
	streams, leases := s.streams.Leases, s.Leases.Leases
	if strings.HasPrefix(stream, "arn:") {
		stream = stream[strings.LastIndexByte(stream, '/')+1:]
	}
	if s.KCL {
		if streams, leases, err = s.asNative(stream); err != nil {
			return err
		}
	} else if stream != "" {
		return fmt.Errorf("%w stream %q: it is only for a KCL table, and this one is native", refresher.ErrInvalid, stream)
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(document{Format: format, Streams: entries(streams), Leases: entries(leases)})
}

func entries(rows []refresher.Lease) []*entry {
	list := make([]*entry, len(rows))
	for i, row := range rows {
		list[i] = entryOf(row)
	}
	return list
}

// asNative returns what a native table would hold in place of a KCL table.
func (s snapshot) asNative(single string) (streams, leases []refresher.Lease, err error) {
	if single != "" && s.Leases.Leases[0].PrefixLen > 0 {
		return nil, nil, fmt.Errorf("%w stream %q: this KCL table's rows name their streams, and an export has all of them", refresher.ErrInvalid, single)
	}
	if len(s.streams.Leases) == 1 {
		if pinned := s.streams.Leases[0].Key; single != "" && single != pinned {
			return nil, nil, fmt.Errorf("%w stream %q: this KCL table holds the leases of %q", refresher.ErrInvalid, single, pinned)
		}
		single = s.streams.Leases[0].Key
	}
	pins, prefixes := map[string]refresher.Lease{}, map[string]string{}
	for _, row := range s.Leases.Leases {
		stream, _ := row.Shard()
		if stream = cmp.Or(stream, single); stream == "" {
			return nil, nil, fmt.Errorf("%w stream: this KCL table's rows do not name theirs, so give it, as by --stream", refresher.ErrInvalid)
		}
		if other, seen := prefixes[stream]; seen && other != row.Prefix() {
			return nil, nil, fmt.Errorf("%w: the table has leases of stream %q under both %q and %q; delete those that are out of use", ErrRefused, stream, other, row.Prefix())
		}
		pin, _ := s.streams.Find(stream)
		// KCL makes a child's row late, and it starts at its first record.
		pins[stream] = refresher.Lease{Key: stream, Progress: refresher.Progress{Checkpoint: refresher.Checkpoint{Position: refresher.TrimHorizon}, Fields: pin.Fields}}
		prefixes[stream] = row.Prefix()

		row = rekey(row, refresher.StreamPrefix(stream))
		switch c := &row.Checkpoint; {
		case c.Position == refresher.Latest:
			c.Position, c.Time = refresher.AtTimestamp, cmp.Or(c.Time, s.Created, time.Now()) // as a worker takes it
		case c.Position == refresher.AtTimestamp && pin.Checkpoint.Position == refresher.AtTimestamp:
			c.Time = cmp.Or(c.Time, pin.Checkpoint.Time)
		}
		// A counter above 0 says that the ancestors whose rows KCL deleted are done with.
		row.Counter, row.HashRange = max(row.Counter, 1), refresher.HashRange{}
		leases = append(leases, row)
	}
	return slices.SortedFunc(maps.Values(pins), byKey), leases, nil
}

func byKey(a, b refresher.Lease) int { return strings.Compare(a.Key, b.Key) }

func rekey(row refresher.Lease, prefix string) refresher.Lease {
	row, old := row.Clone(), row.Prefix()
	for i, parent := range row.Parents {
		row.Parents[i] = prefix + strings.TrimPrefix(parent, old)
	}
	row.Key, row.PrefixLen = prefix+row.Key[len(old):], len(prefix)
	return row
}
