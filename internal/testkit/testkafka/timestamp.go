package testkafka

import (
	"encoding/binary"
	"hash/crc32"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shardlease/shardlease/internal/testkit/check"
)

// Where a batch has its length and its crc. Each covers all that follows it.
const lengthAt, crcAt = 8, 17

// ProduceAt writes an empty record to kfake with any timestamp. The client's producer
// counts in nanoseconds, so cannot write one that is centuries away.
func (k Kafka) ProduceAt(t testing.TB, topic string, partition int32, timestamp int64) {
	var record kmsg.Record
	record.Length = int32(len(record.AppendTo(nil)) - 1)
	batch := kmsg.RecordBatch{
		Magic: 2, PartitionLeaderEpoch: -1, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
		FirstTimestamp: timestamp, MaxTimestamp: timestamp, NumRecords: 1, Records: record.AppendTo(nil),
	}
	raw := batch.AppendTo(nil)
	binary.BigEndian.PutUint32(raw[lengthAt:], uint32(len(raw[lengthAt+4:])))
	binary.BigEndian.PutUint32(raw[crcAt:], crc32.Checksum(raw[crcAt+4:], crc32.MakeTable(crc32.Castagnoli)))

	request := kmsg.NewPtrProduceRequest()
	request.Acks = -1
	request.Topics = []kmsg.ProduceRequestTopic{{
		Topic: topic, TopicID: k.Fake.TopicInfo(topic).TopicID,
		Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: raw}},
	}}
	reply, err := request.RequestWith(t.Context(), k.Client(t).Broker(int(k.Fake.LeaderFor(topic, partition))))
	check.OK(t, err)
	check.OK(t, kerr.ErrorForCode(reply.Topics[0].Partitions[0].ErrorCode))
}
