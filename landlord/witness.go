package landlord

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/shardlease/shardlease/internal/tenancy"
	"github.com/shardlease/shardlease/refresher"
)

// A process that tries once and exits cannot time a lease. So it leaves a note in
// the store of the version that it saw and of its host's clock, for the next
// process on that host. The note has a row of its own, because a write to the
// lease's row would fail the holder's next renewal.

// This many hosts keep a note within one write unit.
const maxWitnesses = 8

// look reads a lease. It is stranded if others saw it as it is long ago, and have not come back for it.
func (l *Landlord) look(ctx context.Context, name string) (row tenancy.Row, stranded bool, err error) {
	if row, err = l.rows.Read(ctx, name); err != nil {
		return row, false, err
	}
	if row = l.memory.recall(row); !row.Available() && l.memory.firstLook(name) {
		row, stranded = l.witness(ctx, row)
	}
	return row, stranded, nil
}

// witness returns a held row with this host's earliest sighting of it.
func (l *Landlord) witness(ctx context.Context, row tenancy.Row) (_ tenancy.Row, stranded bool) {
	// The note only helps later processes, so it must not hold this one up for long.
	brief, cancel := context.WithTimeout(ctx, tenancy.BriefTimeout)
	defer cancel()
	note, err := l.sightings.Get(brief, row.Key)
	if errors.Is(err, refresher.ErrNotFound) {
		note, err = refresher.Unwritten(row.Key), nil
	}
	now, current := l.host(), note.Checkpoint.Position == row.Version()
	if elapsed, ok := now.since(note.Fields[now.boot]); ok && current {
		row.Seen = time.Now().Add(-elapsed)
		row = l.memory.recall(row)
	} else if err == nil && (!current || now.boot != "" && len(note.Fields) < maxWitnesses) {
		err = l.sightings.Handle(note).Amend(brief, tenancy.BriefTimeout, func(next *refresher.Lease) bool {
			if !current {
				next.Progress = refresher.Progress{Checkpoint: refresher.Checkpoint{Position: row.Version(), Time: l.rows.StoreTime()}}
			}
			now.addTo(&next.Progress)
			return true
		})
	}
	if err != nil && !errors.Is(err, refresher.ErrConflict) && ctx.Err() == nil {
		l.cfg.Logger.Warn("cannot note when the lease was seen", zap.String("name", row.Key), zap.Error(err))
	}
	return row, current && l.rows.StoreTime().Sub(note.Checkpoint.Time) > 2*row.Timed.Duration
}

// A hostTime is a reading of the clocks that the processes of one host share.
type hostTime struct {
	boot   string // "" where there is no such clock
	uptime time.Duration
	wall   time.Time
}

// The kernel cuts the uptime to this.
const uptimeStep = 10 * time.Millisecond

func readHostTime() hostTime {
	boot, bootErr := os.ReadFile("/proc/sys/kernel/random/boot_id")
	uptimes, _ := os.ReadFile("/proc/uptime") // nothing does not parse
	seconds, _, _ := strings.Cut(string(uptimes), " ")
	uptime, err := time.ParseDuration(seconds + "s")
	if bootErr != nil || err != nil {
		return hostTime{}
	}
	return hostTime{strings.TrimSpace(string(boot)), uptime, time.Now()}
}

func (h hostTime) addTo(note *refresher.Progress) {
	if h.boot == "" {
		return
	}
	if note.Fields == nil {
		note.Fields = map[string]string{}
	}
	note.Fields[h.boot] = fmt.Sprint(h.uptime.Nanoseconds(), h.wall.UnixNano())
}

// since returns how much time has passed, at least, since a noted reading. The
// wall clock must agree, because containers and clones of a virtual machine can
// share a boot id and differ in uptime.
func (h hostTime) since(noted string) (time.Duration, bool) {
	var uptime, wall int64
	if _, err := fmt.Sscan(noted, &uptime, &wall); err != nil {
		return 0, false
	}
	return max(0, min(h.uptime-time.Duration(uptime)-uptimeStep, h.wall.Sub(time.Unix(0, wall)))), true
}
