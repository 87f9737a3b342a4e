package kafka

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/refresher"
)

// The epoch of an offset that was not read from a record.
const noEpoch = -1

// resumeAt returns the checkpoint after which offset comes next.
func resumeAt(offset int64, epoch int32) refresher.Checkpoint {
	return refresher.Checkpoint{Position: strconv.FormatInt(offset-1, 10), Epoch: epoch}
}

// offsetAfter is the reverse of resumeAt.
func offsetAfter(c refresher.Checkpoint) (int64, error) {
	last, err := strconv.ParseInt(c.Position, 10, 63)
	if err != nil || last < -1 {
		return 0, fmt.Errorf("%w checkpoint %q: it is not a Kafka offset", refresher.ErrInvalid, c.Position)
	}
	return last + 1, nil
}

// Locate implements [consumer.Locator]. It returns each partition's first offset, with commas between.
func (s *Source) Locate(ctx context.Context, from consumer.Start) (string, error) {
	partitions := make([]int32, len(s.metadata.Load().leaders))
	for i := range partitions {
		partitions[i] = int32(i)
	}
	offsets, err := s.offsets(ctx, from, partitions...)
	if err == nil && s.cluster.cfg.FromGroup != "" {
		err = s.inherit(ctx, offsets)
	}
	if err != nil {
		return "", s.explain("finding the start of", err)
	}
	texts := make([]string, len(offsets))
	for i, offset := range offsets {
		texts[i] = strconv.FormatInt(offset, 10)
	}
	located := strings.Join(texts, ",")
	if len(located) > maxLocated {
		return "", fmt.Errorf("%w topic %q: the first offsets of its %d partitions take %d bytes, and the limit is %d",
			refresher.ErrInvalid, s.topic, len(offsets), len(located), maxLocated)
	}
	return located, nil
}

// This leaves room for the topic's id beside them.
const maxLocated = refresher.MaxFields - 1<<10

// StartOf implements [consumer.Locator]. A partition that was added later starts at offset 0.
func (s *Source) StartOf(shard, located string) (refresher.Checkpoint, error) {
	starts := s.starts.Load()
	if starts == nil || starts.located != located {
		starts = &splitStarts{located, strings.Split(located, ",")}
		s.starts.Store(starts)
	}
	partition, err := s.partition(shard)
	if err != nil || int(partition) >= len(starts.offsets) {
		return resumeAt(0, noEpoch), err
	}
	offset, err := strconv.ParseUint(starts.offsets[partition], 10, 62)
	if err != nil {
		err = fmt.Errorf("%w start of topic %q: the stored offset %.40q is not a number", refresher.ErrInvalid, s.topic, starts.offsets[partition])
	}
	return resumeAt(int64(offset), noEpoch), err
}

type splitStarts struct {
	located string
	offsets []string
}

// Times with a meaning of their own, in a request for offsets.
const endOffset, oldestOffset = -1, -2

// offsets returns the first offset to read of each partition.
func (s *Source) offsets(ctx context.Context, from consumer.Start, partitions ...int32) ([]int64, error) {
	switch {
	case from.IsLatest():
		return s.listOffsets(ctx, endOffset, !s.cluster.cfg.ReadUncommitted, partitions)
	case !from.Time().After(time.Unix(0, 0)):
		return s.listOffsets(ctx, oldestOffset, false, partitions)
	}
	// The end is for a partition with no record that late. Asking for it afterwards
	// would skip a record that came between.
	offsets, err := s.listOffsets(ctx, endOffset, false, partitions)
	if err != nil {
		return nil, err
	}
	found, err := s.listOffsets(ctx, from.Time().UnixMilli(), false, partitions)
	for i, offset := range found {
		if offset >= 0 {
			offsets[i] = offset
		}
	}
	return offsets, err
}

// listOffsets gives -1 for a partition with no record at or after a time.
func (s *Source) listOffsets(ctx context.Context, millis int64, committed bool, partitions []int32) ([]int64, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	request, topic := kmsg.NewPtrListOffsetsRequest(), kmsg.ListOffsetsRequestTopic{Topic: s.topic}
	for _, partition := range partitions {
		p := kmsg.NewListOffsetsRequestTopicPartition()
		p.Partition, p.Timestamp = partition, millis
		topic.Partitions = append(topic.Partitions, p)
	}
	if request.Topics = append(request.Topics, topic); committed {
		request.IsolationLevel = 1
	}
	reply, err := request.RequestWith(ctx, s.cluster.to(anyBroker))
	if err != nil {
		return nil, err
	}
	found := map[int32]int64{}
	for _, topic := range reply.Topics {
		for _, p := range topic.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return nil, fmt.Errorf("partition %d: %w", p.Partition, err)
			}
			found[p.Partition] = p.Offset
		}
	}
	offsets := make([]int64, len(partitions))
	for i, partition := range partitions {
		offset, ok := found[partition]
		if offsets[i] = offset; !ok || offset < 0 && millis < 0 {
			return nil, fmt.Errorf("partition %d: %w", partition, kerr.OffsetNotAvailable)
		}
	}
	return offsets, nil
}
