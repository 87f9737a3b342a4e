package testkafka

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shardlease/shardlease/internal/testkit/check"
)

// A Topic is a new topic, and the means to change it.
type Topic struct {
	Name  string
	Admin *kadm.Client

	t          testing.TB
	kafka      Kafka
	partitions int
	settings   map[string]*string
	producer   *kgo.Client
}

// NewTopic creates a topic. Its settings alternate between name and value.
func (k Kafka) NewTopic(t testing.TB, partitions int, settings ...string) *Topic {
	topic := &Topic{
		Name: "test-" + rand.Text()[:10], Admin: kadm.NewClient(k.Client(t, kgo.MetadataMinAge(10*time.Millisecond))),
		t: t, kafka: k, partitions: partitions, settings: map[string]*string{},
	}
	for i := 0; i < len(settings); i += 2 {
		topic.settings[settings[i]] = &settings[i+1]
	}
	topic.create()
	return topic
}

func (t *Topic) create() {
	t.retry(func() error {
		_, err := t.Admin.CreateTopic(t.t.Context(), int32(t.partitions), 1, t.settings, t.Name)
		return err
	})
	t.await(t.partitions)
}

// await waits until every partition has a leader that serves it.
func (t *Topic) await(partitions int) {
	t.retry(func() error {
		ends, err := t.Admin.ListEndOffsets(t.t.Context(), t.Name)
		if len(ends[t.Name]) != partitions {
			return errors.New("partitions are missing")
		}
		return errors.Join(err, ends.Error())
	})
	t.producer = t.kafka.Client(t.t)
}

func (t *Topic) retry(try func() error) {
	for start := time.Now(); ; time.Sleep(100 * time.Millisecond) {
		if err := try(); err == nil || time.Since(start) > time.Minute {
			check.OK(t.t, err)
			return
		}
	}
}

// Produce writes records to the topic, and fills in their offsets.
func (t *Topic) Produce(records ...*kgo.Record) error {
	for _, record := range records {
		record.Topic = t.Name
	}
	return t.producer.ProduceSync(t.t.Context(), records...).FirstErr()
}

// Grow raises the number of partitions.
func (t *Topic) Grow(partitions int) {
	replies, err := t.Admin.UpdatePartitions(t.t.Context(), partitions, t.Name)
	check.OK(t.t, errors.Join(err, replies.Error()))
	t.await(partitions)
}

// Place moves every partition to these brokers, and waits until they are in sync.
func (t *Topic) Place(brokers ...int32) {
	moves := kadm.AlterPartitionAssignmentsReq{}
	for partition := range int32(t.partitions) {
		moves.Assign(t.Name, partition, brokers)
	}
	replies, err := t.Admin.AlterPartitionAssignments(t.t.Context(), moves)
	check.OK(t.t, errors.Join(err, replies.Error()))
	t.AwaitInSync(brokers...)
}

// AwaitInSync waits until every partition has a leader, and just these brokers in sync, in rising order.
func (t *Topic) AwaitInSync(brokers ...int32) {
	t.retry(func() error {
		topics, err := t.Admin.ListTopics(t.t.Context(), t.Name)
		for partition := range int32(t.partitions) {
			if p := topics[t.Name].Partitions[partition]; p.Leader < 0 || !slices.Equal(slices.Sorted(slices.Values(p.ISR)), brokers) {
				return errors.Join(err, fmt.Errorf("partition %d has leader %d, and %v in sync", partition, p.Leader, p.ISR))
			}
		}
		return nil
	})
}

// Recreate deletes the topic and creates it again.
func (t *Topic) Recreate() {
	_, err := t.Admin.DeleteTopic(t.t.Context(), t.Name)
	check.OK(t.t, err)
	t.create()
}

// DeleteBefore removes a partition's records before an offset, or with -1 all of them.
func (t *Topic) DeleteBefore(partition int32, offset int64) {
	offsets := kadm.Offsets{}
	offsets.AddOffset(t.Name, partition, offset, -1)
	replies, err := t.Admin.DeleteRecords(t.t.Context(), offsets)
	check.OK(t.t, errors.Join(err, replies.Error()))
}
