package admin

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/shardlease/shardlease/refresher"
)

// PlanImport reads an export, checks all of it, and plans to store it. Leases that
// it does not have stay as they are, except that the descendants of a shard that it
// has as unfinished start again.
func (g Group) PlanImport(ctx context.Context, r io.Reader) (*Plan, error) {
	file, err := ReadFile(r)
	if err != nil {
		return nil, err
	}
	return g.PlanImportOf(ctx, file)
}

// PlanImportOf is [Group.PlanImport] for a file that has been read. It leaves the file as it is.
func (g Group) PlanImportOf(ctx context.Context, file *File) (*Plan, error) {
	o, s, err := g.readSettled(ctx)
	if err != nil {
		return nil, err
	}
	d := file.document
	d.Leases = slices.Clone(d.Leases)
	if err := d.checkStreams(s.streams); err != nil {
		return nil, err
	}
	unknown, err := s.unknownStreams(d)
	if err != nil {
		return nil, err
	}
	if s.KCL {
		if err := s.keyAsKCL(d); err != nil {
			return nil, err
		}
	}
	if err := s.checkLineage(d); err != nil {
		return nil, err
	}
	warnings, err := s.reviewShards(d, file.document, g.now())
	if err != nil {
		return nil, err
	}

	// Only a stream's leases are known to start at TRIM_HORIZON.
	cascade := len(d.Streams) > 0
	d.Streams = unknown
	what := fmt.Sprintf("import of %d leases", len(d.Leases))
	if len(d.Leases) == 1 {
		what = "import of " + d.Leases[0].Key
	}
	plan := o.newPlan(what, script{document: d, Cascade: cascade}, s)
	for i, change := range plan.Changes {
		plan.Changes[i].Warning = warnings[change.Key]
	}
	return plan, nil
}

func (g Group) now() time.Time {
	if clock, ok := g.Store.(refresher.Clock); ok {
		return clock.Now()
	}
	return time.Now()
}

// unknownStreams returns those of a file that are new to the group. One that the
// group knows keeps its row, which running workers go by.
func (s snapshot) unknownStreams(d document) (unknown []*entry, err error) {
	for _, e := range d.Streams {
		pin, known := s.streams.Find(e.Key)
		if differ(pin, e.lease()) {
			return nil, fmt.Errorf("%w: the file's checkpoints are for the stream %q that was %s, and the group reads the one that is %s",
				ErrRefused, e.Key, e.Fields[refresher.FieldStreamID], pin.Fields[refresher.FieldStreamID])
		}
		if !known {
			unknown = append(unknown, e)
		}
	}
	return unknown, nil
}

// reviewShards cleans the entries of d that are shards, and returns warnings by key. d has the
// table's keys, and asRead the same entries with the file's.
func (s snapshot) reviewShards(d, asRead document, now time.Time) (map[string]string, error) {
	r := newReview(d, s.Leases, now)
	for _, e := range d.Streams {
		if err := r.check(e); err != nil {
			return nil, invalidFile("stream %.80q: %w", e.Key, err)
		}
	}
	warnings := map[string]string{}
	for i, original := range asRead.Leases {
		start, isShard := r.starts[original.Prefix]
		if !isShard {
			continue
		}
		if err := r.check(original); err != nil {
			return nil, invalidFile("lease %.80q: %w", original.Key, err)
		}
		d.Leases[i] = r.withoutLeftovers(d.Leases[i], start)
		if warning := r.warning(d.Leases[i]); warning != "" {
			warnings[d.Leases[i].Key] = warning
		}
	}
	return warnings, nil
}

// checkLineage refuses a file that is so old that rows between its shards and the
// table's are gone. Those shards would never be read again.
func (s snapshot) checkLineage(d document) error {
	inFile, reopened := map[string]bool{}, map[string]bool{}
	for _, e := range d.Leases {
		inFile[e.Key] = true
		// A group that began at a time has no rows for the shards that had ended by then. Those
		// are no descendants of a shard that has a row.
		_, stored := s.Leases.Find(e.Key)
		stream, _ := e.lease().Shard()
		pin, _ := s.streams.Find(stream)
		harmless := stored && !s.KCL && pin.Checkpoint.Position == refresher.AtTimestamp
		if !e.lease().Closed() && !harmless {
			reopened[e.Prefix] = true
		}
	}
	for _, row := range s.Leases.Leases {
		for _, parent := range row.Parents {
			if _, stored := s.Leases.Find(parent); !stored && !inFile[parent] && !inFile[row.Key] && reopened[row.Prefix()] && len(d.Streams) > 0 {
				return fmt.Errorf("%w: the table has %q, whose parent %q is neither there nor in the file; reset to the time of the export instead", ErrRefused, row.Key, parent)
			}
		}
	}
	return nil
}

// keyAsKCL gives a document's leases the keys that this KCL table has for their streams.
func (s snapshot) keyAsKCL(d document) error {
	if len(d.Streams) == 0 || slices.ContainsFunc(d.Streams, func(e *entry) bool { return e.Fields[refresher.FieldStarts] != "" }) {
		return fmt.Errorf("%w: a KCL table is for Kinesis shards alone; import into a native table", ErrRefused)
	}
	prefixes := map[string]string{}
	for _, row := range s.Leases.Leases {
		stream, _ := row.Shard()
		if stream == "" && len(s.streams.Leases) == 1 {
			stream = s.streams.Leases[0].Key
		} else if stream == "" && len(d.Streams) == 1 {
			stream = d.Streams[0].Key
		}
		prefixes[stream] = row.Prefix()
	}
	for i, e := range d.Leases {
		stream, _ := e.lease().Shard()
		prefix, known := prefixes[stream]
		if !known {
			return fmt.Errorf("%w: this KCL table has no lease of stream %q to show what its keys are; import into a native table", ErrRefused, stream)
		}
		row := rekey(e.lease(), prefix)
		// Java can read this without being configured with a time.
		if stored, _ := s.Leases.Find(row.Key); row.Checkpoint.Position == refresher.AtTimestamp && stored.Checkpoint.Position == refresher.Latest {
			row.Checkpoint.Position = refresher.Latest
		}
		d.Leases[i] = entryOf(row)
	}
	return nil
}
