//go:build interop

package kafka_test

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/testkafka"
)

// Each topic is on brokers 2 and 3 of a real cluster, which can be stopped. Broker 1 is the controller.
func TestKafkaReplicas(t *testing.T) {
	k := testkafka.Real(t)
	two, three := k.AddBroker(t, 2), k.AddBroker(t, 3)
	run := func(name string, test func(*rig)) {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, k)
			r.topic.Place(2, 3)
			test(r)
		})
	}

	run("restarts and crashes lose and repeat nothing", func(r *rig) {
		w, written := r.start(), r.keepWriting()
		for _, end := range []func(*testkafka.Broker){(*testkafka.Broker).Stop, (*testkafka.Broker).Kill} {
			for stays, broker := range map[int32]*testkafka.Broker{3: two, 2: three} {
				end(broker)
				r.topic.AwaitInSync(stays)
				broker.Start()
				r.topic.AwaitInSync(2, 3)
			}
		}
		words := written()
		r.Expect("0", words)
		r.Await("health", func() bool { return w.Problems() == "" })
		check.Equal(r, "losses", r.Losses(), "")
	})

	run("the nearest replica is read, and the leader once that has gone", func(r *rig) {
		r.lead(2, 3)
		fetched := &bytesFetched{from: 3}
		r.options = []kgo.Opt{kgo.Rack("rack-3"), kgo.WithHooks(fetched)}
		large := strings.Repeat("a", 100_000)
		r.put(0, "first")
		time.Sleep(2 * time.Second) // a replica is offered only for an offset that it is known to have
		r.start()
		r.Expect("0", "first")
		check.OK(r, r.Client(r, kgo.ProducerBatchCompression(kgo.NoCompression())).
			ProduceSync(r.Context(), &kgo.Record{Topic: r.topic.Name, Value: []byte(large)}).FirstErr())
		r.Expect("0", "first "+large)
		check.Equal(r, "it came from the replica", fetched.largest.Load() > int64(len(large)), true)
		three.Stop()
		defer three.Start()
		r.put(0, "last")
		r.Expect("0", "first "+large+" last")
		check.Equal(r, "losses", r.Losses(), "")
	})

	// Broker 3 misses two records, and is then made the leader.
	for _, c := range []struct {
		name    string
		running bool
	}{{"an unclean election is reported to a running worker", true}, {"and to one that starts later", false}} {
		run(c.name, func(r *rig) {
			r.lead(2, 3)
			r.put(0, "a b")
			three.Stop()
			r.topic.AwaitInSync(2)
			r.put(0, "c d")
			w := r.start()
			r.awaitCheckpoint("3")
			if !c.running {
				check.OK(r, w.Stop())
			}
			two.Stop()
			defer two.Start()
			three.Start()
			r.elect(kadm.ElectLiveReplica, 3)
			r.put(0, "x y z")
			if !c.running {
				r.start()
			}
			r.Expect("0", "a b c d x y z")
			check.Equal(r, "losses", r.Losses(), "0: the log was truncated: offsets 2 to 3 had been read and are no longer in it, so reading goes back to offset 2")
		})
	}

	run("a replica that was copied after an epoch was compacted away is no loss", func(r *rig) {
		r.topic = r.NewTopic(r, 1, "cleanup.policy", "compact", "segment.ms", "100", "min.cleanable.dirty.ratio", "0")
		put := func(key, value string) { check.OK(r, r.topic.Produce(kgo.KeyStringRecord(key, value))) }
		r.topic.Place(2)
		put("kept", "a")
		r.topic.Place(3)
		put("k", "b")
		w := r.start()
		r.Expect("0", "a b")
		check.OK(r, w.Stop())

		r.topic.Place(2)
		put("k", "c")
		time.Sleep(time.Second)
		put("last", "d")
		r.awaitCompaction("0", "2")
		r.topic.Place(1)
		read := r.Handled("0")[1].Epoch
		ends, err := r.topic.Admin.OffsetForLeaderEpoch(r.Context(), kadm.OffsetForLeaderEpochRequest{r.topic.Name: {0: read}})
		check.OK(r, err)
		check.Equal(r, "the leader lacks the epoch", ends[r.topic.Name][0].LeaderEpoch < read, true)
		r.start()
		r.Expect("0", "a b c d")
		check.Equal(r, "losses", r.Losses(), "")
	})

	run("a quota slows reading and loses nothing", func(r *rig) {
		const id = "limited"
		_, err := r.topic.Admin.AlterClientQuotas(r.Context(), []kadm.AlterClientQuotaEntry{{
			Entity: kadm.ClientQuotaEntity{{Type: "client-id", Name: new(id)}},
			Ops:    []kadm.AlterClientQuotaOp{{Key: "consumer_byte_rate", Value: 100_000}},
		}})
		check.OK(r, err)
		throttles := &throttles{}
		r.options = []kgo.Opt{kgo.ClientID(id), kgo.WithHooks(throttles)}
		producer := r.Client(r, kgo.ProducerBatchCompression(kgo.NoCompression()))
		for range 40 {
			check.OK(r, producer.ProduceSync(r.Context(), &kgo.Record{Topic: r.topic.Name, Value: make([]byte, 50_000)}).FirstErr())
		}
		w := r.start()
		r.Await("every record", func() bool { return len(r.Handled("0")) == 40 })
		check.Equal(r, "throttled", throttles.Load() > 0, true)
		check.Equal(r, "losses and problems", r.Losses()+w.Problems(), "")
	})
}

// keepWriting writes numbers to partition 0 until stop, which returns them.
func (r *rig) keepWriting() (stop func() string) {
	var words []string
	var stopped atomic.Bool
	var wg sync.WaitGroup
	wg.Go(func() {
		for ; !stopped.Load() && !r.Failed(); time.Sleep(20 * time.Millisecond) {
			words = append(words, strconv.Itoa(len(words)))
			if err := r.topic.Produce(kgo.StringRecord(words[len(words)-1])); err != nil {
				r.Error(err)
			}
		}
	})
	r.Cleanup(wg.Wait)
	return func() string {
		stopped.Store(true)
		wg.Wait()
		return strings.Join(words, " ")
	}
}

// lead makes the first of the replicas the leader of partition 0.
func (r *rig) lead(replicas ...int32) {
	r.topic.AwaitInSync(replicas...)
	r.elect(kadm.ElectPreferredReplica, replicas[0])
}

func (r *rig) elect(how kadm.ElectLeadersHow, leader int32) {
	r.Await(fmt.Sprint("broker ", leader, " to lead"), func() bool {
		_, err := r.topic.Admin.ElectLeaders(r.Context(), how, kadm.TopicsSet{r.topic.Name: {0: {}}})
		topics, listErr := r.topic.Admin.ListTopics(r.Context(), r.topic.Name)
		return errors.Join(err, listErr) == nil && topics[r.topic.Name].Partitions[0].Leader == leader
	})
}

type bytesFetched struct {
	from    int32
	largest atomic.Int64
}

func (f *bytesFetched) OnBrokerRead(broker kgo.BrokerMetadata, key int16, bytes int, _, _ time.Duration, _ error) {
	if broker.NodeID == f.from && key == kmsg.Fetch.Int16() {
		f.largest.Store(max(f.largest.Load(), int64(bytes)))
	}
}

type throttles struct{ atomic.Int32 }

func (t *throttles) OnBrokerThrottle(kgo.BrokerMetadata, time.Duration, bool) { t.Add(1) }
