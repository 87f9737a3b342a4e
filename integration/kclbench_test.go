//go:build linux && interop && bench

package integration

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shardlease/shardlease/dynamo"
	"github.com/shardlease/shardlease/internal/bench"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
	"github.com/shardlease/shardlease/refresher"
)

// A contender is a kind of worker. Without a line it is ours.
type contender struct {
	name     string
	line     kclLine
	kclTable bool
	flags    []string
}

var (
	tunedForSpeed = append([]string{"--poll-millis", "500"}, tuned...)
	contenders    = []contender{
		{name: "shardlease"},
		{"KCL 2", "kcl2", true, nil}, {"KCL 2 tuned", "kcl2", true, tunedForSpeed},
		{"KCL 3", "kcl3", true, nil}, {"KCL 3 tuned", "kcl3", true, tunedForSpeed},
	}
)

// An entry is one contender's workers, with a table of their own, on the stream and the servers that all share.
type entry struct {
	*cluster
	contender
	live    []*process
	started int
}

// sideBySide runs every contender at once.
func sideBySide(t *testing.T, shared *cluster, all []contender, run func(*entry)) {
	t.Run("all", func(t *testing.T) {
		for i, who := range all {
			t.Run(who.name, func(t *testing.T) {
				t.Parallel()
				time.Sleep(time.Duration(i) * 15 * time.Second) // JVMs that start together starve everything else
				run(enter(t, shared, who, smallJVM))
			})
		}
	})
}

func enter(t *testing.T, shared *cluster, who contender, jvm string) *entry {
	c := &cluster{
		TB: t, stream: shared.stream, table: testserver.Name(), dynamoURL: shared.dynamoURL, kinesisURL: shared.kinesisURL,
		env: shared.env, command: shared.command, dynamo: shared.dynamo, hashKeys: shared.hashKeys,
	}
	c.store = dynamo.New(c.dynamo, dynamo.Config{Table: c.table, ReadOnly: true})
	if who.kclTable {
		c.createKCLTable()
	}
	if who.line != "" {
		c.command = c.javaCommand(who.line, jvm)
	}
	return &entry{cluster: c, contender: who}
}

func (e *entry) join() *process {
	e.started++
	e.live = append(e.live, e.start(fmt.Sprintf("%c%d", 'a'+rand.N(26), e.started), e.flags...))
	return e.live[len(e.live)-1]
}

func (e *entry) row(what, result string) { bench.Row(what+": "+e.name, measured, "", result) }

// until returns how long after start the accepted lines came to cover n shards.
func (e *entry) until(what string, start time.Time, n int, accept func(delivery) bool) (took time.Duration) {
	e.awaitJava(what, func() bool {
		shards := map[string]bool{}
		for _, d := range e.since(start) {
			if accept(d) {
				if shards[d.Shard] = true; len(shards) == n {
					took = d.at.Sub(start)
					return true
				}
			}
		}
		return false
	})
	return took
}

// settle waits until the live workers hold every lease, none has moved for 25 s,
// and a further random time has passed, so that no timer is in step with the benchmark.
func (e *entry) settle() {
	var last map[string]int
	var since time.Time
	e.awaitJava("rest", func() bool {
		counts := e.holdings()
		if !maps.Equal(counts, last) {
			last, since = counts, time.Now()
		}
		return len(counts) == len(e.live) && !slices.ContainsFunc(e.live, func(p *process) bool { return counts[p.id] < len(e.hashKeys)/8 }) &&
			time.Since(since) > 25*time.Second
	})
	time.Sleep(rand.N(20 * time.Second))
}

// remove stops a random worker, and returns how long it took the others to print each of its shards.
func (e *entry) remove(stop func(*process)) time.Duration {
	i := rand.N(len(e.live))
	victim, shards := e.live[i], map[string]bool{}
	e.live = slices.Delete(e.live, i, i+1)
	for _, row := range e.rows() {
		if _, shard := row.Shard(); refresher.ParseIdentity(row.Owner).ID == victim.id {
			shards[shard] = true
		}
	}
	start := time.Now()
	stop(victim)
	return e.until("its shards to run again", start, len(shards), func(d delivery) bool { return d.by != victim && shards[d.Shard] })
}

// moves returns, for the lines after a time, how many were repeats, and how long
// each shard that changed hands went without a new record.
func (e *entry) moves(start time.Time) (repeats int, pauses []time.Duration) {
	seen, last := map[record]bool{}, map[string]delivery{}
	for _, d := range e.printed() {
		switch previous := last[d.Shard]; {
		case d.at.Before(start):
		case seen[d.record]:
			repeats++
		case previous.by != d.by && previous.by != nil:
			pauses = append(pauses, d.at.Sub(previous.at))
		}
		if !seen[d.record] {
			seen[d.record], last[d.Shard] = true, d
		}
	}
	return repeats, pauses
}

// Three workers share 24 shards. In turn a fourth joins and one is stopped, and a fourth joins and one is killed.
func TestBenchKCLFleet(t *testing.T) {
	const shards, lasts = 24, 24 * time.Minute
	shared := newCluster(t, shards)
	shared.repeat(250*time.Millisecond, func() error { return shared.put([]byte("data")) })
	sideBySide(t, shared, contenders, func(e *entry) {
		began := time.Now()
		for range 3 {
			e.join()
		}
		e.settle()
		var joins, crashes, stops, pauses []time.Duration
		var repeats []string
		for len(crashes) < 2 || time.Since(began) < lasts {
			start, joiner := time.Now(), e.join()
			// KCL 2 stops at one short of an even share.
			joins = append(joins, e.until("a share", start, shards/4-1, func(d delivery) bool { return d.by == joiner }))
			e.settle()
			if len(stops) > len(crashes) {
				crashes = append(crashes, e.remove((*process).kill))
				e.settle()
				continue
			}
			stops = append(stops, e.remove((*process).drain))
			e.settle()
			repeated, paused := e.moves(start)
			repeats, pauses = append(repeats, fmt.Sprint(repeated)), append(pauses, paused...)
		}
		shared.mu.Lock()
		e.written = maps.Clone(shared.written)
		shared.mu.Unlock()
		e.awaitCaughtUp()
		e.row("Crash, mean / worst", bench.MeanWorst(crashes))
		e.row("A joiner has 5 of its 6 shards, mean / worst", bench.MeanWorst(joins))
		e.row("Replacing a worker: pause of a shard", bench.MeanWorst(pauses))
		e.row("  from SIGTERM until all its shards run", bench.MeanWorst(stops))
		e.row("  records repeated", strings.Join(repeats, ", "))
	})
}
