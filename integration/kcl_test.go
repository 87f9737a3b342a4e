//go:build linux && interop

package integration

import (
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
	"github.com/shardlease/shardlease/refresher"
)

var tuned = []string{"--tuned", "true"}

// A migration is a stream that is written to throughout, and a KCL table.
type migration struct {
	*resharding
	line        kclLine
	stopWriting func()
}

func withEachKCL(t *testing.T, shards int, test func(*migration)) {
	t.Parallel()
	for _, line := range kclLines {
		t.Run(string(line), func(t *testing.T) {
			t.Parallel()
			m := &migration{resharding: newKCLCluster(t, testserver.KinesisLocal(t), shards), line: line}
			// Two keys to a shard, so that both halves of a split have records.
			m.hashKeys = nil
			for i := range int64(2 * shards) {
				key := new(big.Int).Lsh(big.NewInt(2*i+1), 128)
				m.hashKeys = append(m.hashKeys, key.Div(key, big.NewInt(int64(4*shards))).String())
			}
			m.stopWriting = m.repeat(time.Second, func() error {
				m.rounds++
				return m.put(fmt.Append(nil, m.rounds))
			})
			test(m)
		})
	}
}

func (m *migration) java(id string, flags ...string) *process {
	return m.startJava(m.line, id, flags...)
}

// awaitFlowing waits until a record written from now on has been printed of every open shard.
func (m *migration) awaitFlowing(when string) {
	m.Helper()
	m.mu.Lock()
	old := maps.Clone(m.written)
	m.mu.Unlock()
	m.awaitJava("records to flow "+when, func() bool {
		keys := map[string]bool{}
		for _, d := range m.printed() {
			if !old[d.record] {
				keys[d.Key] = true
			}
		}
		return len(keys) == len(m.hashKeys)
	})
}

// awaitOwners waits until these workers, and no others, hold every unfinished lease.
func (m *migration) awaitOwners(ids ...string) {
	m.Helper()
	m.awaitJava(fmt.Sprint("the owners to be ", ids), func() bool { return slices.Equal(slices.Sorted(maps.Keys(m.holdings())), ids) })
}

// awaitStill waits until each side has two shards at least, and no lease has moved
// to or from a worker of ours for longer than any of KCL's rounds.
func (m *migration) awaitStill() {
	m.Helper()
	var last string
	var since time.Time
	m.awaitJava("the leases to stay where they are", func() bool {
		var owners strings.Builder
		java, ours := 0, 0
		for _, row := range m.rows() {
			switch {
			case row.Owner == "" || row.Closed():
			case refresher.IsKCLWorker(row.Owner):
				java++
			default:
				ours++
				fmt.Fprintln(&owners, row.Key, row.Owner)
			}
		}
		if owners.String() != last || min(java, ours) < 2 {
			last, since = owners.String(), time.Now()
		}
		return time.Since(since) > 70*time.Second
	})
	m.Log("holdings:", m.holdings())
}

// finish checks that every record came, in order, and that neither kind of worker met a row it could not read.
func (m *migration) finish(workers ...*process) (repeats int) {
	m.awaitFlowing("at the end")
	m.stopWriting()
	repeats = m.awaitInOrder()
	for _, p := range workers {
		for _, complaint := range []string{"NullPointerException", "eserializ", "unreadable", "data lost", "creating it again"} {
			check.Equal(m, p.id+" logged "+complaint, strings.Contains(p.log(), complaint), false)
		}
	}
	last, by := map[record]string{}, map[string]int{}
	for _, d := range m.printed() {
		if earlier, seen := last[d.record]; seen {
			by[d.Shard+" from "+earlier+" by "+d.by.id]++
		}
		last[d.record] = d.by.id
	}
	m.Logf("%d of %d lines were repeats: %v", repeats, len(m.printed()), by)
	return repeats
}

// Each side reshards while it runs, and finds a reshard from while nothing ran.
func stoppedMigration(m *migration, flags ...string) {
	flags = append(flags, tuned...)
	before := m.java("before", flags...)
	m.awaitFlowing("from KCL")
	m.split(0)
	m.awaitFlowing("after KCL's split")
	before.drain()
	m.merge(1)

	own := m.start("go", "--from", "latest")
	m.awaitFlowing("from shardlease")
	m.split(1)
	m.awaitFlowing("after shardlease's split")
	own.drain()
	m.merge(0)

	after := m.java("after", flags...)
	check.Equal(m, "repeats", m.finish(before, own, after), 0)
}

func TestKCLStoppedMigrationAndBack(t *testing.T) {
	withEachKCL(t, 2, func(m *migration) { stoppedMigration(m) })
}

func TestKCLStoppedMigrationAndBackWithMultiStreamKeys(t *testing.T) {
	withEachKCL(t, 2, func(m *migration) { stoppedMigration(m, "--stream", "000000000000:"+m.stream+":1") })
}

// KCL is at its defaults here.
func TestKCLRollingMigrationAndBack(t *testing.T) {
	withEachKCL(t, 8, func(m *migration) {
		j1 := m.java("j1")
		m.awaitFlowing("from KCL")
		j2 := m.java("j2")
		m.awaitOwners("j1", "j2")
		a, b := m.start("a"), m.start("b")
		m.awaitOwners("a", "b", "j1", "j2")
		m.split(0)
		m.merge(4)
		m.awaitFlowing("after resharding among both")
		m.awaitStill()

		j1.drain()
		j2.drain()
		m.awaitOwners("a", "b")
		j3 := m.java("j3")
		m.awaitOwners("a", "b", "j3")
		m.split(2)
		m.awaitFlowing("after a split on the way back")
		a.drain()
		m.awaitStill()
		b.drain()
		m.awaitOwners("j3")
		m.finish(j1, j2, j3, a, b)
	})
}

// KCL looks for finished leases to delete every five minutes.
func TestKCLCleansUpAfterShardleaseAndTheParentStaysAway(t *testing.T) {
	withEachKCL(t, 2, func(m *migration) {
		first := m.start("first")
		m.awaitFlowing("from shardlease")
		m.split(0)
		m.awaitFlowing("after the split")
		first.drain()
		parent := func(row refresher.Lease) bool { return row.Key == "shardId-000000000000" }
		check.Equal(m, "the parent has a row", slices.ContainsFunc(m.rows(), parent), true)

		java := m.java("java")
		m.awaitJava("KCL to delete the parent", func() bool { return !slices.ContainsFunc(m.rows(), parent) })
		java.drain()
		last := m.start("last")
		m.awaitOwners("last")
		check.Equal(m, "repeats", m.finish(first, java, last), 0)
		check.Equal(m, "the parent has a row", slices.ContainsFunc(m.rows(), parent), false)
	})
}
