package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/refresher"
)

const (
	maxReply = 32 << 20
	// A reply can have this much for partitions that have no room in the worker's budget yet.
	unreserved = 4 << 20
)

// A want is one partition's part of a fetch.
type want struct {
	source    *Source
	partition int32
	epoch     int32 // the leader's, as far as we know
	offset    int64
	bytes     int32
	reserved  bool
}

func replyLimit(wants []want) int {
	limit := unreserved
	for _, w := range wants {
		if w.reserved {
			limit += int(w.bytes)
		}
	}
	return min(limit, maxReply)
}

// An answer is one partition's part of a reply.
type answer struct {
	kmsg.FetchResponseTopicPartition
	err  error
	sent time.Time
	// shared is nil unless most of the memory behind the batches is other partitions'.
	shared *consumer.Buffer
}

var (
	errLeftOut    = errors.New("the broker's reply leaves the partition out")
	errUnreserved = errors.New("the partition has records, and needs room for them")
	// The client waits as long as the broker asks before it sends the next request.
	errQuota = fmt.Errorf("%w by the broker's quota", refresher.ErrThrottled)
)

// byName is a fetch for a cluster that gives its topics no ids.
type byName struct{ *kmsg.FetchRequest }

func (byName) MaxVersion() int16 { return 12 }

// end returns the offset before which the partition's records can be read.
func (c *Cluster) end(a *answer) int64 {
	if c.cfg.ReadUncommitted || a.LastStableOffset < 0 {
		return a.HighWatermark
	}
	return a.LastStableOffset
}

// fetch sends one request, and returns an answer for each want. No two may be for one partition. The broker fills
// the reply in the order of the wants, and gives the first that has records a
// whole batch however large that is.
func (c *Cluster) fetch(ctx context.Context, broker int32, wants []want, wait time.Duration) []answer {
	type place struct {
		topic     string
		id        [16]byte
		partition int32
	}
	sent := time.Now()
	response, err := c.to(broker).Request(ctx, c.request(wants, wait))
	reply, _ := response.(*kmsg.FetchResponse)
	if err == nil {
		err = kerr.ErrorForCode(reply.ErrorCode)
	}
	found, total := map[place]*kmsg.FetchResponseTopicPartition{}, 0
	if err == nil {
		if err = errLeftOut; reply.ThrottleMillis > 0 {
			err = errQuota
		}
		for _, topic := range reply.Topics {
			for i, p := range topic.Partitions {
				found[place{topic.Topic, topic.TopicID, p.Partition}] = &topic.Partitions[i]
				total += len(p.RecordBatches)
			}
		}
	}
	answers, buffer := make([]answer, len(wants)), &consumer.Buffer{Bytes: int64(total)}
	for i, w := range wants {
		// A reply names a topic by id, or before Kafka 3.1 by name.
		p := found[place{id: *w.source.id.Load(), partition: w.partition}]
		if p == nil {
			p = found[place{topic: w.source.topic, partition: w.partition}]
		}
		if answers[i].err = err; p != nil {
			answers[i] = answer{*p, kerr.ErrorForCode(p.ErrorCode), sent, buffer}
			if len(p.RecordBatches) >= total/2 {
				answers[i].shared = nil
			}
		}
	}
	return answers
}

func (c *Cluster) request(wants []want, wait time.Duration) kmsg.Request {
	request := kmsg.NewPtrFetchRequest()
	request.MaxWaitMillis, request.MinBytes, request.MaxBytes = int32(wait.Milliseconds()), 1, int32(replyLimit(wants))
	request.Rack, _ = c.client.OptValue(kgo.Rack).(string)
	if !c.cfg.ReadUncommitted {
		request.IsolationLevel = 1
	}
	for i, w := range wants {
		if i == 0 || w.source != wants[i-1].source {
			request.Topics = append(request.Topics, kmsg.FetchRequestTopic{Topic: w.source.topic, TopicID: *w.source.id.Load()})
		}
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.CurrentLeaderEpoch, p.FetchOffset, p.PartitionMaxBytes = w.partition, w.epoch, w.offset, w.bytes
		topic := &request.Topics[len(request.Topics)-1]
		topic.Partitions = append(topic.Partitions, p)
	}
	if slices.ContainsFunc(request.Topics, func(t kmsg.FetchRequestTopic) bool { return t.TopicID == noID }) {
		return byName{request}
	}
	return request
}
