package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/consumer/kafka"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/consumers"
)

var errHangUp = errors.New("hang up")

// answer lets reply answer in the broker's place, until stop is called. It returns nil, nil to pass.
func (r *rig) answer(key kmsg.Key, reply func(kmsg.Request) (kmsg.Response, error)) (stop func()) {
	var stopped atomic.Bool
	r.Fake.ControlKey(key.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		if r.Fake.KeepControl(); stopped.Load() {
			return nil, nil, false
		}
		response, err := reply(request)
		return response, err, response != nil || err != nil
	})
	return func() { stopped.Store(true) }
}

func TestTwoGroupsCanShareACluster(t *testing.T) {
	onFake(t, func(r *rig) {
		cluster, slow := kafka.New(r.Client(r), kafka.Config{}), consumers.NewRig(r.T)
		slow.Config.Handler = func(context.Context, consumer.Batch) error {
			time.Sleep(70 * time.Millisecond)
			return nil
		}
		r.Start(cluster.Topic(r.topic.Name))
		slow.Start(cluster.Topic(r.topic.Name))
		var words []string
		for i := range 200 {
			words = append(words, strconv.Itoa(i))
			r.put(0, words[i])
			time.Sleep(time.Duration(i%7) * 10 * time.Millisecond)
		}
		r.Expect("0", strings.Join(words, " "))
		slow.Expect("0", strings.Join(words, " "))
	})
}

func TestBrokerThatHasNotHeardOfAPartitionRepeatsNothing(t *testing.T) {
	onFake(t, func(r *rig) {
		request := kmsg.NewPtrMetadataRequest()
		request.Topics = []kmsg.MetadataRequestTopic{{Topic: &r.topic.Name}}
		stale, err := request.RequestWith(r.Context(), r.Client(r))
		check.OK(r, err)
		r.start()
		r.topic.Grow(3)
		r.put(2, "a b")
		r.Expect("2", "a b")
		stop := r.answer(kmsg.Metadata, func(kmsg.Request) (kmsg.Response, error) { return stale, nil })
		time.Sleep(30 * time.Second)
		stop()
		r.put(2, "c")
		r.Expect("2", "a b c")
		check.Equal(r, "losses", r.Losses(), "")
	})
}

func TestQuotaIsReportedOnlyIfItLasts(t *testing.T) {
	onFake(t, func(r *rig) {
		w := r.start()
		r.AwaitHeld(2, 1)
		stop := r.answer(kmsg.Fetch, func(request kmsg.Request) (kmsg.Response, error) {
			reply := request.ResponseKind().(*kmsg.FetchResponse)
			reply.ThrottleMillis = 2000
			return reply, nil
		})
		time.Sleep(20 * time.Second)
		check.Equal(r, "problems", w.Problems(), "")
		r.Await("the problem", func() bool { return strings.Contains(w.Problems(), "quota") })
		stop()
		r.put(0, "a")
		r.Expect("0", "a")
	})
}

func TestSlowTieredStorageIsWaitedFor(t *testing.T) {
	onFake(t, func(r *rig) {
		r.topic = r.NewTopic(r, 1)
		r.put(0, "remote")
		r.answer(kmsg.Fetch, func(k kmsg.Request) (kmsg.Response, error) {
			request, p := k.(*kmsg.FetchRequest), kmsg.NewFetchResponseTopicPartition()
			if request.MaxWaitMillis >= 500 {
				return nil, nil
			}
			p.HighWatermark, p.LastStableOffset = 1, 1
			reply := request.ResponseKind().(*kmsg.FetchResponse)
			reply.Topics = []kmsg.FetchResponseTopic{{TopicID: request.Topics[0].TopicID, Partitions: []kmsg.FetchResponseTopicPartition{p}}}
			return reply, nil
		})
		r.start()
		r.Expect("0", "remote")
	})
}

func TestClusterWithoutTopicIDsIsReadAndCanBeUpgraded(t *testing.T) {
	onFake(t, func(r *rig) {
		withoutIDs := kversion.Stable()
		withoutIDs.SetMaxKeyVersion(kmsg.Metadata.Int16(), 9)
		for i, versions := range []*kversion.Versions{kversion.V2_7_0(), withoutIDs, kversion.Stable()} {
			r.options = []kgo.Opt{kgo.MaxVersions(versions)}
			r.put(0, "a")
			w := r.start()
			r.Expect("0", strings.Repeat("a ", i)+"a")
			check.OK(r, w.Stop())
		}
		r.topic.Recreate()
		check.Is(r, r.start().Wait(), consumer.ErrRecreated)
	})
}

// From Kafka 2.8 to 3.0 a topic has an id, but a fetch names it by its name.
func TestRecreatedTopicIsNotTakenForTruncatedWhereFetchesGoByName(t *testing.T) {
	onFake(t, func(r *rig) {
		r.put(0, "a b")
		reader := consumers.Open(r.T, r.source(), "0", oldest)
		consumers.Read(r.T, reader, 2)
		leader := r.Fake.LeaderFor(r.topic.Name, 0)
		r.topic.Recreate()
		r.put(0, "x")
		r.Fake.SetFollowers(r.topic.Name, 0, []int32{leader}) // so that the old leader answers
		time.Sleep(time.Second)
		_, err := reader.Read(r.Context(), &consumers.Room{})
		check.Is(r, err, consumer.ErrRecreated)
	}, kfake.MaxVersions(kversion.V3_0_0()))
}

func TestBatchThatUnpacksPastTheClientsLimitIsNamedAndNotSkipped(t *testing.T) {
	onFake(t, func(r *rig) {
		r.options = []kgo.Opt{kgo.MaxDecompressBatchBytes(1000)}
		r.put(0, "a "+strings.Repeat("b", 2000)+" c")
		w := r.start()
		r.Await("the problem", func() bool { return w.Problems() != "" })
		check.Contains(r, w.Problems(), "offset 1 cannot be read", "MaxDecompressBatchBytes")
		r.Expect("0", "a")
	})
}

func TestMirrorReportsAPartitionThatIsRefused(t *testing.T) {
	onFake(t, func(r *rig) {
		r.cfg.MirrorGroup = "lag"
		r.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Partitions: []int32{1}, Err: kerr.TopicAuthorizationFailed, Count: -1})
		w := r.start()
		r.Await("the problem", func() bool { return w.Problems() != "" })
		check.Contains(r, w.Problems(), `Kafka group "lag"`, "TOPIC_AUTHORIZATION_FAILED")
	})
}

func TestReadingOutlastsAFailureToRefreshMetadata(t *testing.T) {
	onFake(t, func(r *rig) {
		r.put(0, "a")
		reader := consumers.Open(r.T, r.source(), "0", oldest)
		consumers.Read(r.T, reader, 1)
		r.put(0, "b")
		r.answer(kmsg.Metadata, func(kmsg.Request) (kmsg.Response, error) { return nil, errHangUp })
		time.Sleep(2 * time.Minute)
		check.Equal(r, "position", consumers.Read(r.T, reader, 1)[0].Position, "1")
	})
}

func TestHungBrokerHoldsNoRoomForLong(t *testing.T) {
	onFake(t, func(r *rig) {
		for range 3 {
			check.OK(r, r.topic.Produce(&kgo.Record{Value: make([]byte, 600<<10)}))
		}
		reader, room := consumers.Open(r.T, r.source(), "0", oldest), &reservations{}
		consumers.Read(r.T, reader, 1)
		r.answer(kmsg.Fetch, func(kmsg.Request) (kmsg.Response, error) { return nil, errHangUp })
		_, err := reader.Read(r.Context(), room)
		check.Equal(r, fmt.Sprint("reservations in all the tries before ", err), room.made, 1)
	})
}

type reservations struct {
	consumers.Room
	made int
}

func (r *reservations) Reserve(_ context.Context, bytes int64) error {
	r.made += int(min(bytes, 1))
	return nil
}

func TestOneBatchLargerThanTheBudgetHoldsUpNoOther(t *testing.T) {
	onFake(t, func(r *rig) {
		release := make(chan struct{})
		defer close(release)
		r.Config.ReadAhead = 1 << 20
		r.Config.Handler = func(_ context.Context, batch consumer.Batch) error {
			if batch.Shard.ID == "0" {
				<-release
			}
			return nil
		}
		producer := r.Client(r, kgo.DefaultProduceTopic(r.topic.Name), kgo.ManualFlushing())
		for range 8000 {
			producer.Produce(r.Context(), kgo.StringRecord("small"), nil)
		}
		check.OK(r, producer.Flush(r.Context()))
		r.start()
		time.Sleep(10 * time.Second)
		r.put(1, "a")
		r.Expect("1", "a")
	})
}

func TestAbsurdTimestampsGiveNoLagAndStopNoCheckpoint(t *testing.T) {
	for _, at := range []time.Time{time.UnixMilli(-1), time.UnixMilli(time.Now().UnixMicro())} {
		check.Equal(t, "time of the checkpoint", consumer.Record{Position: "0", Time: at}.Checkpoint().Time.IsZero(), true)
	}
	onFake(t, func(r *rig) {
		for range 2 {
			check.OK(r, r.topic.Produce(&kgo.Record{Timestamp: time.UnixMilli(-1), Value: make([]byte, 600<<10)}))
		}
		page, err := consumers.Open(r.T, r.source(), "0", oldest).Read(r.Context(), &consumers.Room{})
		check.OK(r, err)
		check.Equal(r, "records and lag", fmt.Sprint(len(page.Records), page.Lag), "1 0s")
	})
}

func TestBacklogShowsAsLagWhateverItsTimestamps(t *testing.T) {
	for _, millis := range []int64{-1, time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC).UnixMilli()} {
		onFake(t, func(r *rig) {
			for range 3 {
				check.OK(r, r.topic.Produce(&kgo.Record{Timestamp: time.UnixMilli(millis), Value: make([]byte, 600<<10)}))
			}
			reader := consumers.Open(r.T, r.source(), "0", oldest)
			var lags []time.Duration
			for range 3 {
				page, err := reader.Read(r.Context(), &consumers.Room{})
				check.OK(r, err)
				lags = append(lags, page.Lag)
				time.Sleep(10 * time.Second)
			}
			check.Equal(r, "lags", lags, []time.Duration{0, 10 * time.Second, 0})
		})
	}
}
