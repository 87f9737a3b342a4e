package admin

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/shardlease/shardlease/internal/batch"
	"github.com/shardlease/shardlease/refresher"
)

// The fields of the group's row that find its plan.
const fieldPlan, fieldParts = "plan", "parts"

// A Plan is a reset or an import that is yet to be applied.
type Plan struct {
	// What describes it in a few words.
	What string
	// Changes are what it would do to the leases as they were when it was made, by key.
	Changes []Change
	// Recreated are the streams that are not those of their names that the group has read.
	Recreated []string

	operator operator
	id       string
	script   script
	// resumed says that it is stored already.
	resumed bool
}

// A Change is one lease's part of a [Plan].
type Change struct {
	Key string
	// From is nil for a lease to be created, and To for one whose shard no longer exists.
	From, To *refresher.Checkpoint
	// Warning, unless "", says how the change may lose records.
	Warning string
}

// A script is a plan as stored. It is enough to finish it, with no source or file at hand.
type script struct {
	document
	Delete []string `json:"delete,omitempty"`
	// Cascade restarts the other descendants of its unfinished leases. They are
	// newer than the script, so all their records are.
	Cascade bool `json:"cascade,omitempty"`
}

func (o operator) newPlan(what string, script script, s snapshot) *Plan {
	p := &Plan{What: what, operator: o, id: rand.Text()[:10], script: script}
	entries := script.entries(s.Leases)
	p.Changes = make([]Change, 0, len(entries)+len(script.Delete))
	for _, e := range entries {
		change := Change{Key: e.Key, To: new(e.checkpoint())}
		if stored, exists := s.Leases.Find(e.Key); exists {
			change.From = new(stored.Checkpoint)
		}
		p.Changes = append(p.Changes, change)
	}
	for _, key := range script.Delete {
		if stored, exists := s.Leases.Find(key); exists {
			p.Changes = append(p.Changes, Change{Key: key, From: new(stored.Checkpoint)})
		}
	}
	for _, e := range script.Streams {
		if pin, _ := s.streams.Find(e.Key); differ(pin, e.lease()) {
			p.Recreated = append(p.Recreated, e.Key)
		}
	}
	slices.SortFunc(p.Changes, func(a, b Change) int { return strings.Compare(a.Key, b.Key) })
	return p
}

// differ reports whether two rows of the Streams space are known to be for different streams.
func differ(a, b refresher.Lease) bool {
	x, y := a.Fields[refresher.FieldStreamID], b.Fields[refresher.FieldStreamID]
	return x != "" && y != "" && x != y
}

// entries returns the leases to write, given those that there are.
func (s script) entries(stored refresher.Listing) []*entry {
	entries, settled := slices.Clone(s.Leases), make(map[string]bool, len(s.Leases))
	var reopened []string
	for _, e := range s.Leases {
		settled[e.Key] = true
		if s.Cascade && !e.lease().Closed() {
			reopened = append(reopened, e.Key)
		}
	}
	for _, key := range s.Delete {
		settled[key] = true
	}
	children := map[string][]refresher.Lease{}
	for _, row := range stored.Leases {
		for _, parent := range row.Parents {
			children[parent] = append(children[parent], row)
		}
	}
	for i := 0; i < len(reopened); i++ {
		for _, child := range children[reopened[i]] {
			if !settled[child.Key] {
				child.Progress = refresher.Progress{Checkpoint: refresher.Checkpoint{Position: refresher.TrimHorizon}}
				settled[child.Key] = true
				entries = append(entries, entryOf(child))
				reopened = append(reopened, child.Key)
			}
		}
	}
	return entries
}

// store writes the script in parts, since the group's row is read by every worker each second.
func (p *Plan) store(ctx context.Context) (parts int, err error) {
	text, err := json.Marshal(p.script)
	if err != nil {
		return 0, err
	}
	var rows []refresher.Lease
	for part := range slices.Chunk(text, refresher.MaxFields) {
		rows = append(rows, refresher.Lease{Key: partKey(p.id, len(rows)), Progress: refresher.Progress{Pending: &refresher.Pending{Position: "plan", State: part}}})
	}
	stored, err := p.operator.list(ctx, refresher.Plans)
	if err != nil {
		return 0, err
	}
	return len(rows), batch.Each(rows, func(row refresher.Lease) error { return put(ctx, p.operator.group.Rows(refresher.Plans), stored, row) })
}

func partKey(id string, part int) string { return id + "/" + strconv.Itoa(part) }

// Unfinished returns the plan that is under way or was interrupted, or nil.
func (g Group) Unfinished(ctx context.Context) (*Plan, error) {
	o, s, err := g.read(ctx)
	if err != nil || s.Roster.Reset() == "" {
		return nil, err
	}
	stored, err := o.list(ctx, refresher.Plans)
	if err != nil {
		return nil, err
	}
	row, _ := s.Roster.Find(refresher.GroupKey)
	parts, _ := strconv.Atoi(row.Fields[fieldParts]) // with none, the text does not parse
	var text []byte
	for i := range parts {
		part, _ := stored.Find(partKey(row.Fields[fieldPlan], i))
		if part.Pending == nil {
			return nil, fmt.Errorf("%w plan of the %s: part %d is missing; unless it has just been finished, remove appFields from the roster's row \"group\", and reset again",
				refresher.ErrUnreadable, s.Roster.Reset(), i)
		}
		text = append(text, part.Pending.State...)
	}
	var script script
	if err := json.Unmarshal(text, &script); err != nil {
		return nil, fmt.Errorf("%w plan of the %s: %w", refresher.ErrUnreadable, s.Roster.Reset(), err)
	}
	if script.Format != format {
		return nil, fmt.Errorf("%w: the plan of the %s has format %d; finish it with the release that began it", refresher.ErrNewerFormat, s.Roster.Reset(), script.Format)
	}
	p := o.newPlan(s.Roster.Reset(), script, s)
	p.id, p.resumed = row.Fields[fieldPlan], true
	return p, nil
}
