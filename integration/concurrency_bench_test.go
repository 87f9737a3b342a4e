//go:build linux && bench && interop

package integration

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/internal/bench"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/testkafka"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
)

// A keyedWork is what a record handler does, here and in parallelconsumer/src/Peer.java.
type keyedWork struct {
	atOnce int64
	// It is measured from so many handled records, or with 0 from the first call, to so many.
	from, to int64
	// A call takes a time in this range, and then may fail.
	leastMicros, mostMicros, failPercent int64
}

func (w *keyedWork) fields() []*int64 {
	return []*int64{&w.atOnce, &w.from, &w.to, &w.leastMicros, &w.mostMicros, &w.failPercent}
}

// A keyedReport covers the measured stretch, but for repeats, which covers the whole run.
type keyedReport struct {
	wall, busy, cpu time.Duration
	repeats         int64
}

func init() { roles["keyed"] = runKeyed }

func runKeyed() error {
	var h keyedHandler
	for i, field := range h.fields() {
		*field, _ = strconv.ParseInt(os.Args[12+i], 10, 64) // the benchmark wrote them
	}
	cfg, err := kafkaConfig()
	cfg.Concurrency, cfg.RecordHandler = int(h.atOnce), h.handle
	return runConsumer(cfg, err)
}

type keyedHandler struct {
	keyedWork
	handled, repeats, busy atomic.Int64
	seen                   sync.Map
	first                  sync.Once
	before                 atomic.Pointer[keyedReport]
}

func (h *keyedHandler) handle(_ context.Context, _ *consumer.Shard, record consumer.Record) error {
	if h.from == 0 {
		h.first.Do(func() { h.before.Store(h.sofar()) })
	}
	if h.mostMicros > 0 {
		start := time.Now()
		time.Sleep(time.Duration(h.leastMicros+rand.N(h.mostMicros-h.leastMicros+1)) * time.Microsecond)
		h.busy.Add(int64(time.Since(start)))
		if rand.N(int64(100)) < h.failPercent {
			return errors.New("failing on purpose")
		}
		if _, repeated := h.seen.Swap(record.Position, true); repeated {
			h.repeats.Add(1)
		}
	}
	switch h.handled.Add(1) {
	case h.from:
		h.before.Store(h.sofar())
	case h.to:
		before, now := h.before.Load(), h.sofar()
		fmt.Println(int64(now.wall-before.wall), int64(now.busy-before.busy), int64(now.cpu-before.cpu), h.repeats.Load())
	}
	return nil
}

var processStart = time.Now()

func (h *keyedHandler) sofar() *keyedReport {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only on a bad argument
	return &keyedReport{wall: time.Since(processStart), busy: time.Duration(h.busy.Load()), cpu: time.Duration(usage.Utime.Nano() + usage.Stime.Nano())}
}

// keyedRun runs one new worker on the cluster's topic.
func (c *cluster) keyedRun(command string, work keyedWork) (report keyedReport) {
	flags := []string{"--"}
	for _, field := range work.fields() {
		flags = append(flags, strconv.FormatInt(*field, 10))
	}
	c.table = testserver.Name()
	done := make(chan error)
	p := c.startAs(command, func(_ *process, stdout io.ReadCloser) {
		_, err := fmt.Fscan(stdout, &report.wall, &report.busy, &report.cpu, &report.repeats)
		done <- err
	}, "w", flags...)
	check.OK(c, <-done)
	p.kill()
	return report
}

// A keyedRace compares the library with Parallel Consumer on one partition.
type keyedRace struct {
	broker testkafka.Kafka
	peer   string
}

// run returns the median of three runs of each, by a measure of their reports, and the most repeats of ours.
func (r keyedRace) run(t *testing.T, records, keys int, work keyedWork, measure func(keyedReport) float64) (ours, peers float64, repeats int64) {
	c := newKafkaCluster(t, r.broker, 1)
	producer, data := r.broker.Client(t, kgo.ProducerLinger(10*time.Millisecond)), text(100)
	for range records {
		producer.Produce(t.Context(), &kgo.Record{Topic: c.stream, Key: []byte(strconv.Itoa(rand.N(keys))), Value: data}, nil)
	}
	check.OK(t, producer.Flush(t.Context()))
	c.as("keyed")
	var our, their []float64
	for range 3 {
		report := c.keyedRun(c.command, work)
		our, repeats = append(our, measure(report)), max(repeats, report.repeats)
		their = append(their, measure(c.keyedRun(r.peer, work)))
	}
	return median(our), median(their), repeats
}

func TestBenchKafkaConcurrency(t *testing.T) {
	dir := filepath.Join(buildDir, "parallelconsumer")
	check.OK(t, buildJava("parallelconsumer/pom.xml", dir, "-DincludeScope=runtime"))
	race := keyedRace{testkafka.Real(t), javaScript(t, dir, "", "Peer")}

	for _, keys := range []int{20, 10_000} {
		work := keyedWork{atOnce: 16, to: 10_000, mostMicros: 5000}
		var times []string
		ours, peers, _ := race.run(t, 10_000, keys, work, func(r keyedReport) float64 {
			times = append(times, fmt.Sprintf("%.2f", r.wall.Seconds()))
			return float64(r.wall) * float64(work.atOnce) / float64(r.busy)
		})
		bench.Row(fmt.Sprintf("10,000 records of 0 to 5 ms, 16 at once, %d keys", keys), measured, "1.10x ideal",
			fmt.Sprintf("%.2fx; Parallel Consumer %.2fx; seconds of each in turn %v", ours, peers, times))
	}

	work := keyedWork{atOnce: 1000, from: 40_000, to: 160_000, leastMicros: 100_000, mostMicros: 100_000, failPercent: 1}
	const idealRate = 1000 / 0.1 * 0.99
	ours, peers, repeats := race.run(t, 200_000, 10_000, work, func(r keyedReport) float64 { return float64(work.to-work.from) / r.wall.Seconds() / idealRate })
	bench.Row("100 ms a record, 1,000 at once, 1% failing", measured, "0.90x ideal",
		fmt.Sprintf("%.2fx, with %d repeats; Parallel Consumer %.2fx", ours, repeats, peers))

	work = keyedWork{atOnce: 16, from: 1_000_000, to: 1_900_000}
	ours, peers, _ = race.run(t, 2_000_000, 10_000, work, func(r keyedReport) float64 { return float64(work.to-work.from) / r.cpu.Seconds() })
	bench.Row("Records for each CPU second: doing nothing, 16 at once", measured, "3x the peer",
		fmt.Sprintf("%.0f, %.1fx Parallel Consumer's %.0f", ours, ours/peers, peers))
}
