package sim

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/shardlease/shardlease/admin"
	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/faulty"
	"github.com/shardlease/shardlease/internal/testkit/fleet"
	"github.com/shardlease/shardlease/metrics"
	"github.com/shardlease/shardlease/refresher"
)

var consumerReached = marks{counts: map[string]int{
	"calls overlapped": 0, "a call panicked": 0, "a call acknowledged some records and failed": 0,
	"a record was dead-lettered": 0, "a record was repeated after a crash": 0, "a commit landed and its reply was lost": 0,
	"records were dropped and read again": 0, "a reader found its log truncated": 0, "a shard was reset": 0, "a handoff stored ranges": 0,
}}

// TestConsumers runs whole consumers, on one seed for every two of the main simulation's.
func TestConsumers(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+(*runs+1)/2; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			fleet.Run(t, 0, func(f *fleet.Fleet) {
				s := newConsumerSim(newSim(f, seed))
				defer s.shutDown()
				defer s.stopWorkers()
				s.chaos()
				s.deploy()
				s.mend()
			})
		})
	}
	fmt.Printf("%s reached:%v\n", t.Name(), &consumerReached)
	if *runs >= 100 && !t.Failed() {
		consumerReached.require(t)
	}
}

// A consumerSim is a run with real consumers, over the same network as any other.
type consumerSim struct {
	*sim
	cfg    consumer.Config
	habits habits
	// Records have one of so many keys, and are of these sizes, and with these odds poison.
	keys       int
	sizes      []int
	poisonOdds float64
	// permanent says that handlers know poison for what it is, and givesUp that they have a DeadLetter.
	permanent, givesUp bool
	workers, live      []*consumerNode

	mu     sync.Mutex // also makes a write and its check one step
	shards []*logShard
	mended bool // there is no poison any more
}

type consumerNode struct {
	node
	*consumer.Consumer
	name    string
	source  *logSource
	store   *faulty.Store
	metrics *metrics.Memory
	drain   func()
	done    chan struct{}
	err     error
}

func newConsumerSim(base *sim) *consumerSim {
	s, d := &consumerSim{sim: base}, base.script
	rare := func(scale float64) float64 { return scale * pick(d, 0, 0.2, 1) }
	s.habits = habits{
		PerRecord: pick(d, 0, 5*time.Millisecond, 50*time.Millisecond),
		Fail:      rare(0.3), Panic: rare(0.05), Pause: rare(0.05), Stall: rare(0.01), Part: rare(0.2),
	}
	s.cfg = consumer.Config{
		Concurrency: pick(d, 1, 1, 4, 32), BatchSize: pick(d, 0, 0, 1, 20), BatchWait: pick(d, 0, 0, s.d/5),
		ManualAck: d.odds(0.3), ReadAhead: readAhead, CheckpointEvery: pick(d, s.d/5, s.d), StallLimit: 3 * s.d,
	}
	s.habits.Commits = s.cfg.Concurrency == 1 && d.odds(0.5)
	s.keys, s.sizes = pick(d, 3, 30), pick(d, []int{0}, []int{100, 20 << 10}, []int{100, 100, 20 << 10, len(zeros)})
	s.poisonOdds, s.permanent, s.givesUp = pick(d, 0, 0.003, 0.02), d.odds(0.5), d.odds(0.4)
	s.Note("concurrency %d, batches of %d after %v, manual %v, %+v, %d keys, sizes %v, poison %v, permanent %v, dead letters %v",
		s.cfg.Concurrency, s.cfg.BatchSize, s.cfg.BatchWait, s.cfg.ManualAck, s.habits, s.keys, s.sizes, s.poisonOdds, s.permanent, s.givesUp)
	for range pick(d, 1, 3, 8) {
		s.addShard()
	}
	return s
}

// shard needs s.mu.
func (s *consumerSim) shard(id string) *logShard {
	i, _ := strconv.Atoi(id)
	return s.shards[i]
}

// addShard needs s.mu, once there are workers.
func (s *consumerSim) addShard(parents ...*logShard) {
	s.shards = append(s.shards, &logShard{id: strconv.Itoa(len(s.shards)), parents: parents, written: map[spot]*entry{}, next: 1})
}

// A swapper is a store whose swaps are a given transaction.
type swapper struct {
	refresher.Store
	swap refresher.Transaction
}

func (s swapper) Swap(ctx context.Context, space refresher.Space, old, next refresher.Lease) error {
	return s.swap(ctx, space, old, next)
}

// connect returns a worker's way to the store, or with nil the operator's, which has no faults.
func (s *consumerSim) connect(w *consumerNode, swap refresher.Transaction) *faulty.Store {
	served := &faulty.Store{Inner: swapper{s.Store, swap}}
	served.Set(func(_ context.Context, c faulty.Call) error {
		time.Sleep(s.Latency())
		s.mu.Lock()
		defer s.mu.Unlock()
		err := c.Send()
		if err == nil && c.Op == faulty.Swap && c.Space.Kind == refresher.Leases {
			s.Note("%s: %q to %q, at %s/%d and %q", c.Key, c.Old.Owner, c.Next.Owner, c.Next.Checkpoint.Position, c.Next.Checkpoint.Epoch, c.Next.Done)
			s.landed(w, c.Old, c.Next)
		}
		return err
	})
	if w == nil {
		return served
	}
	network := &faulty.Store{Inner: served}
	network.Set(s.hook(&w.node))
	return network
}

func (s *consumerSim) join() {
	w := &consumerNode{name: fmt.Sprint("w", len(s.workers)), metrics: &metrics.Memory{}, done: make(chan struct{})}
	w.source, w.store = &logSource{s, map[*logReader]bool{}}, s.connect(w, s.Store.Swap)
	cfg := s.cfg
	cfg.Store, cfg.Source, cfg.OpenShard = w.store, w.source, s.opener(w)
	cfg.Options = consumer.Options{WorkerID: w.name, LeaseDuration: s.d, Renewal: s.Options.Renewal, Logger: zap.NewNop(), Metrics: w.metrics}
	if s.givesUp {
		cfg.DeadLetter, cfg.Attempts = s.deadLetters(w), attempts
	}
	var err error
	w.Consumer, err = consumer.New(cfg)
	check.OK(s.T, err)
	var ctx context.Context
	ctx, w.drain = context.WithCancel(context.Background())
	go func() {
		defer close(w.done)
		w.err = w.Run(ctx)
	}()
	s.workers, s.live = append(s.workers, w), append(s.live, w)
}

// replace starts a worker, and takes another out of those that are meant to stay.
func (s *consumerSim) replace() *consumerNode {
	i := s.script.intN(len(s.live))
	old := s.live[i]
	s.live = slices.Delete(s.live, i, i+1)
	s.join()
	return old
}

func (s *consumerSim) stopWorkers() {
	s.network.faulty.Store(false)
	for _, w := range s.workers {
		w.drain()
	}
	for _, w := range s.workers {
		<-w.done
	}
}

// onOpenShard returns an event that changes one of the shards that have not ended.
func (s *consumerSim) onOpenShard(change func(*logShard)) func() {
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		change(pick(s.script, slices.DeleteFunc(slices.Clone(s.shards), func(sh *logShard) bool { return sh.ended })...))
	}
}

func (s *consumerSim) produce(sh *logShard) {
	for range pick(s.script, 1, 10, 60) {
		e := &entry{size: pick(s.script, s.sizes...), poison: s.script.odds(s.poisonOdds)}
		if s.script.odds(0.95) {
			e.key = strconv.Itoa(s.script.intN(s.keys))
		}
		sh.put(e, s.cfg.Concurrency > 1)
	}
}

func (s *consumerSim) split(sh *logShard) {
	sh.ended = true
	s.addShard(sh)
	s.addShard(sh)
}

func (s *consumerSim) compact(sh *logShard) {
	sh.remove(func(*entry) bool { return s.script.odds(0.1) })
}

func (s *consumerSim) truncate(sh *logShard) {
	sh.truncate(max(sh.next-s.script.intN(40), 1))
	s.Note("shard %s is cut back to before %d", sh.id, sh.next)
	s.produce(sh)
}

func (s *consumerSim) reset() {
	group := admin.Group{Store: s.connect(nil, s.Store.Swap), Logger: zap.NewNop()}
	plan, err := group.PlanReset(s.T.Context(), admin.Reset{Sources: []consumer.Source{&logSource{sim: s}}})
	if err == nil { // it is refused until the group has leases
		check.OK(s.T, plan.Apply(s.T.Context()))
	}
}

// chaos throws every fault at the fleet. The checks run at every call and write, in all phases.
func (s *consumerSim) chaos() {
	s.network.faulty.Store(true)
	for range 1 + s.script.intN(3) {
		s.join()
	}
	deploy := func() { s.replace().drain() }
	crash := func() {
		w := s.replace()
		w.store.Dead.Store(true)
		w.drain()
	}
	freeze := func() {
		until := time.Now().Add(s.script.between(0, 2*s.d))
		pick(s.script, s.live...).change(func(c *condition) { c.frozenUntil = until })
	}
	cutOff := func() {
		o := s.drawOutage(pick(s.script, "", refresher.Leases))
		pick(s.script, s.live...).change(func(c *condition) { c.outage = o })
	}
	events := []func(){deploy, deploy, deploy, crash, freeze, cutOff, s.onOpenShard(s.split), s.onOpenShard(s.compact)}
	if s.script.odds(0.5) {
		events = append(events, s.onOpenShard(s.truncate), s.onOpenShard(s.truncate))
	}
	if s.script.odds(0.4) {
		events = append(events, s.reset)
	}
	for range 12 {
		s.feed()
		pick(s.script, events...)()
	}
}

// feed writes records for about a lease duration.
func (s *consumerSim) feed() {
	for range 3 {
		s.onOpenShard(s.produce)()
		time.Sleep(s.script.between(0, s.d*2/3))
	}
}

// deploy heals everything but the poison, and replaces workers while that holds its keys and shards up.
func (s *consumerSim) deploy() {
	s.network.faulty.Store(false)
	time.Sleep(4*s.d + 20*time.Second) // for the last of the faults, and any start-up that they spoilt, to pass
	for _, w := range slices.Clone(s.live) {
		if pace.Closed(w.done) { // its start-up failed
			s.live = slices.DeleteFunc(s.live, func(other *consumerNode) bool { return other == w })
			s.join()
		}
	}
	for range 3 {
		s.feed()
		old := s.replace()
		old.drain()
		<-old.done
		if old.err != nil {
			s.T.Errorf("planned moves: %s stops with %v", old.name, old.err)
		}
	}
	s.awaitDone("a healthy shard is held up")
}

func (s *consumerSim) mend() {
	s.mu.Lock()
	s.mended = true
	s.mu.Unlock()
	s.awaitDone("no loss")
	s.Await("nothing stuck: health and memory to be empty", 20*s.d, func() bool {
		return !slices.ContainsFunc(s.live, func(w *consumerNode) bool {
			return len(w.Health()) > 0 || w.metrics.Value(metrics.BufferedBytes, metrics.Labels{Group: "default"}) != 0
		})
	})
}

func (s *consumerSim) awaitDone(rule string) {
	for deadline := time.Now().Add(10 * time.Minute); !s.T.Failed(); time.Sleep(time.Second) {
		s.mu.Lock()
		e := s.unfinished()
		s.mu.Unlock()
		if e == nil {
			return
		}
		if time.Now().After(deadline) {
			for _, w := range s.live {
				s.Note("%s: %v", w.name, w.Health())
			}
			s.T.Errorf("%s: %v is not done with", rule, e)
		}
	}
	s.T.FailNow()
}
