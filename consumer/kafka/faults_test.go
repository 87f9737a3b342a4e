package kafka_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/consumer/kafka"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/consumers"
	"github.com/shardlease/shardlease/internal/testkit/testkafka"
	"github.com/shardlease/shardlease/refresher"
)

func onFake(t *testing.T, test func(*rig), options ...kfake.Opt) {
	synctest.Test(t, func(t *testing.T) { test(newRig(t, testkafka.Virtual(t, options...))) })
}

func (r *rig) moveLeader(partition int32) {
	check.OK(r, r.Fake.MoveTopicPartition(r.topic.Name, partition, (r.Fake.LeaderFor(r.topic.Name, partition)+1)%3))
}

func (r *rig) countFetches(when func(*kmsg.FetchRequest) bool, nodes ...int32) *kfake.FaultHandle {
	return r.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Nodes: nodes, Observe: true, Count: -1,
		When: func(request kmsg.Request) bool { return when == nil || when(request.(*kmsg.FetchRequest)) }})
}

func TestLeadersMoveAndWorkersChangeAtRandom(t *testing.T) {
	for seed := range uint64(5) {
		onFake(t, func(r *rig) {
			random, w := rand.New(rand.NewPCG(seed, 0)), r.start()
			var words [2][]string
			for i := range 60 {
				partition := random.Int32N(2)
				switch random.IntN(8) {
				case 0, 1:
					r.moveLeader(partition)
				case 2:
					next := r.start()
					check.OK(r, w.Stop())
					w = next
				case 3:
					r.begin(fmt.Sprint("aborted", i))(kgo.TryAbort)
				default:
					words[partition] = append(words[partition], strconv.Itoa(i))
					r.put(partition, strconv.Itoa(i))
				}
				time.Sleep(time.Duration(random.IntN(300)) * time.Millisecond)
			}
			r.Expect("0", strings.Join(words[0], " "))
			r.Expect("1", strings.Join(words[1], " "))
			check.Equal(r, fmt.Sprint("losses and problems with seed ", seed), r.Losses()+w.Problems(), "")
		})
	}
}

// endEpochAt makes a leader say that its last epoch up to the one asked for ends before offset.
func (r *rig) endEpochAt(epoch int32, offset int64) {
	r.Fake.ControlKey(kmsg.OffsetForLeaderEpoch.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		reply := request.ResponseKind().(*kmsg.OffsetForLeaderEpochResponse)
		reply.Topics = []kmsg.OffsetForLeaderEpochResponseTopic{{Topic: r.topic.Name, Partitions: []kmsg.OffsetForLeaderEpochResponseTopicPartition{{LeaderEpoch: epoch, EndOffset: offset}}}}
		return reply, nil, true
	})
}

func TestTruncationIsReportedAndSetsTheCheckpointBack(t *testing.T) {
	for _, running := range []bool{true, false} {
		onFake(t, func(r *rig) {
			var failing atomic.Bool
			r.Config.Handler = func(_ context.Context, batch consumer.Batch) error {
				if failing.Load() {
					check.OK(r, batch.Shard.Ack(batch.Records[0]))
					time.Sleep(time.Minute)
				}
				return nil
			}
			r.put(0, "a b c d")
			w := r.start()
			r.awaitCheckpoint("3")
			if !running {
				check.OK(r, w.Stop())
			}
			failing.Store(true)
			r.endEpochAt(0, 1)
			r.moveLeader(0)
			if !running {
				r.start()
			}
			r.awaitCheckpoint("1")
			failing.Store(false)
			r.Expect("0", "a b c d b c d")
			check.Equal(r, "losses", r.Losses(), "0: the log was truncated: offsets 1 to 3 had been read and are no longer in it, so reading goes back to offset 1")
		})
	}
}

func TestCheckpointFromALaterEpochIsRefused(t *testing.T) {
	onFake(t, func(r *rig) {
		r.put(0, "a b c")
		_, err := consumers.Open(r.T, r.source(), "0", refresher.Checkpoint{Position: "0", Epoch: 7}).Read(r.Context(), &consumers.Room{})
		check.Contains(r, fmt.Sprint(err), "leader epoch 7", "reset the group")
		_, err = consumers.Open(r.T, r.source(), "0", refresher.Checkpoint{Position: "4959033827149025660855969253836157109592157"}).Read(r.Context(), &consumers.Room{})
		check.Is(r, err, refresher.ErrInvalid, "not a Kafka offset")
	})
}

func TestFailingPartitionIsNamedAndHoldsUpNoOther(t *testing.T) {
	onFake(t, func(r *rig) {
		check.OK(r, r.Fake.MoveTopicPartition(r.topic.Name, 1, r.Fake.LeaderFor(r.topic.Name, 0)))
		fault := r.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Partitions: []int32{0}, Err: kerr.KafkaStorageError, Count: -1})
		r.put(0, "a")
		r.put(1, "b")
		w := r.start()
		r.Expect("1", "b")
		r.Await("the problem", func() bool { return w.Problems() != "" })
		check.Contains(r, w.Problems(), "partition 0", r.topic.Name, "KAFKA_STORAGE_ERROR")
		check.Equal(r, "it backs off", fault.Hits() < 30, true)
		fault.Remove()
		r.Expect("0", "a")
		r.Await("health", func() bool { return w.Problems() == "" })
	})
}

func TestDamagedBatchIsNeverSkipped(t *testing.T) {
	for name, damage := range map[string]func([]byte){
		"crc":           func(batch []byte) { batch[len(batch)-1]++ },
		"unknown magic": func(batch []byte) { batch[16] = 9 },
	} {
		onFake(t, func(r *rig) {
			r.put(0, "a b")
			request := kmsg.NewPtrFetchRequest()
			p := kmsg.NewFetchRequestTopicPartition()
			p.PartitionMaxBytes = 1
			request.Topics = []kmsg.FetchRequestTopic{{TopicID: r.Fake.TopicInfo(r.topic.Name).TopicID, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
			reply, err := request.RequestWith(r.Context(), r.Client(r).Broker(int(r.Fake.LeaderFor(r.topic.Name, 0))))
			check.OK(r, err)
			damage(reply.Topics[0].Partitions[0].RecordBatches)
			reader := consumers.Open(r.T, r.source(), "0", oldest)
			mend := r.answer(kmsg.Fetch, func(kmsg.Request) (kmsg.Response, error) { return reply, nil })
			_, err = reader.Read(r.Context(), &consumers.Room{})
			check.Contains(r, fmt.Sprint(err), "offset 0 cannot be read", name)
			mend()
			check.Equal(r, "first record", consumers.Read(r.T, reader, 1)[0].Position, "0")
		})
	}
}

func TestNearestReplicaIsUsed(t *testing.T) {
	onFake(t, func(r *rig) {
		follower := (r.Fake.LeaderFor(r.topic.Name, 0) + 1) % 3
		r.Fake.SetFollowers(r.topic.Name, 0, []int32{follower})
		r.Fake.ControlKey(kmsg.Fetch.Int16(), func(k kmsg.Request) (kmsg.Response, error, bool) {
			request := k.(*kmsg.FetchRequest)
			p := kmsg.NewFetchResponseTopicPartition()
			p.PreferredReadReplica = follower
			reply := request.ResponseKind().(*kmsg.FetchResponse)
			reply.Topics = []kmsg.FetchResponseTopic{{TopicID: request.Topics[0].TopicID, Partitions: []kmsg.FetchResponseTopicPartition{p}}}
			return reply, nil, request.Rack == "near" && request.MaxBytes > 0 && request.Topics[0].Partitions[0].FetchOffset == 0
		})
		r.options = []kgo.Opt{kgo.Rack("near")}
		r.put(0, "a")
		fetches := r.countFetches(nil, follower)
		consumers.Read(r.T, consumers.Open(r.T, r.source(), "0", oldest), 1)
		check.Equal(r, "fetches from the follower", fetches.Hits(), 1)
	})
}

func TestBrokerThatNamesTopicsByName(t *testing.T) {
	onFake(t, func(r *rig) {
		r.put(0, "a b")
		r.start()
		r.Expect("0", "a b")
	}, kfake.MaxVersions(kversion.V2_7_0()))
}

func TestRecordArrivesAtOnceAndAnIdleWorkerAsksLittle(t *testing.T) {
	onFake(t, func(r *rig) {
		r.topic = r.NewTopic(r, 60)
		r.start()
		r.AwaitHeld(60, 1)
		time.Sleep(time.Second)
		for i := range 20 {
			time.Sleep(time.Duration(i*37) * time.Millisecond)
			r.put(7, "a")
			time.Sleep(10 * time.Millisecond)
			check.Equal(r, "records after 10 ms of fake time", len(r.Handled("7")), i+1)
		}
		fetches := r.countFetches(nil)
		time.Sleep(10 * time.Second)
		if n := fetches.Hits(); n > 3*150 {
			r.Fatalf("%d fetches in 10 s from 3 brokers", n)
		}
	})
}

// held returns the bytes in use that a client read or the source made. The brokers are in this process too.
func held() (bytes int64) {
	runtime.GC()
	runtime.GC()
	records := make([]runtime.MemProfileRecord, 1<<14)
	n, _ := runtime.MemProfile(records, false)
	for _, record := range records[:n] {
		for frames, more := runtime.CallersFrames(record.Stack()), true; more; {
			var frame runtime.Frame
			if frame, more = frames.Next(); strings.Contains(frame.Function, "kgo.(*brokerCxn).read") || strings.Contains(frame.Function, "consumer/kafka.") {
				bytes += record.InUseBytes()
				break
			}
		}
	}
	return bytes
}

func TestBlockedHandlersKeepMemoryWithinTheBudget(t *testing.T) {
	defer func(rate int) { runtime.MemProfileRate = rate }(runtime.MemProfileRate)
	runtime.MemProfileRate = 16 << 10
	for name, codec := range map[string]kgo.CompressionCodec{"plain": kgo.NoCompression(), "compressed": kgo.SnappyCompression()} {
		onFake(t, func(r *rig) {
			const partitions, each, budget, unreserved = 60, 4, 8 << 20, 4 << 20
			r.topic = r.NewTopic(r, partitions)
			producer := r.Client(r, kgo.ProducerBatchCompression(codec), kgo.DefaultProduceTopic(r.topic.Name))
			for i := range int32(partitions * each) {
				check.OK(r, producer.ProduceSync(r.Context(), &kgo.Record{Partition: i % partitions, Value: make([]byte, 300<<10)}).FirstErr())
			}
			r.Config.ReadAhead = budget
			r.Config.Handler = func(ctx context.Context, _ consumer.Batch) error {
				<-ctx.Done()
				return ctx.Err()
			}
			source := r.source()
			w := r.Start(source)
			time.Sleep(20 * time.Second)
			if bytes := held(); bytes > budget+unreserved || bytes < budget/8 {
				r.Errorf("%s: the worker holds %d KiB", name, bytes>>10)
			}
			w.Crash()
			r.Config.Handler = nil
			r.Start(source)
			for partition := range partitions {
				r.Await("every record", func() bool { return len(r.Handled(strconv.Itoa(partition))) == each })
			}
		})
	}
}

func TestRefusalsAreNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := testkafka.Virtual(t, kfake.SeedTopics(1, "t"), kfake.EnableSASL(), kfake.EnableACLs(), kfake.User("PLAIN", "looker", "right", kfake.ACL{
			Resource: kmsg.ACLResourceTypeTopic, Name: "t", Pattern: kmsg.ACLResourcePatternTypeLiteral, Operation: kmsg.ACLOperationDescribe, Allow: true,
		}))
		run := func(options ...kgo.Opt) error {
			return consumers.NewRig(t).Start(kafka.New(k.Client(t, options...), kafka.Config{}).Topic("t")).Wait()
		}
		as := func(password string) kgo.Opt {
			return kgo.SASL(plain.Auth{User: "looker", Pass: password}.AsMechanism())
		}
		check.Is(t, run(as("right")), refresher.ErrDenied, `reading topic "t"`, "TOPIC_AUTHORIZATION_FAILED")
		check.Contains(t, fmt.Sprint(run(as("wrong"))), "wrong user name or password", k.Address)
		check.Contains(t, fmt.Sprint(run()), "SASL")
		check.Contains(t, fmt.Sprint(run(kgo.SeedBrokers("127.0.0.1:1"))), "Kafka at 127.0.0.1:1", "dial")
	})
}
