package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

// An epochEnd is a log's last leader epoch up to the one asked about, and the offset at which
// the next begins. Both are -1 if the leader cannot tell.
type epochEnd struct {
	epoch  int32
	offset int64
}

var errNoEpochs = errors.New("the broker does not say where leader epochs end")

// validate asks a new leader whether it has everything that was read. If not, the
// same offsets now hold other records, and reading goes back to the first of them.
func (c *cursor) validate(ctx context.Context, l leader) error {
	if c.epoch < 0 || l.epoch < 0 || l.epoch == c.epoch || l.epoch == c.validated {
		return nil
	}
	end, err := c.endOfEpoch(ctx, l)
	switch {
	case errors.Is(err, errNoEpochs): // a log that has become too short is still found by the fetch
	case err != nil:
		return err
	case l.epoch < c.epoch:
		return fmt.Errorf("offset %d was read under leader epoch %d, and the cluster knows of only %d; "+
			"if it was restored from a backup, reset the group", c.offset-1, c.epoch, l.epoch)
	case end.offset >= 0 && end.offset < c.offset:
		c.jump(end.offset, fmt.Errorf("the log was truncated: offsets %d to %d had been read and are no longer in it, "+
			"so reading goes back to offset %[1]d", end.offset, c.offset-1))
	default:
		c.epochMissing = end.epoch < c.epoch
	}
	c.validated = l.epoch
	return nil
}

// endOfEpoch asks about the epoch of the last offset read.
func (c *cursor) endOfEpoch(ctx context.Context, l leader) (epochEnd, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	request := kmsg.NewPtrOffsetForLeaderEpochRequest()
	request.ReplicaID = -1
	request.Topics = []kmsg.OffsetForLeaderEpochRequestTopic{{
		Topic: c.source.topic,
		Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{
			{Partition: c.partition, CurrentLeaderEpoch: l.epoch, LeaderEpoch: c.epoch},
		},
	}}
	reply, err := request.RequestWith(ctx, c.source.cluster.to(l.broker))
	if err != nil {
		if c.source.cluster.lacks(ctx, l.broker, request.Key()) {
			return epochEnd{}, errNoEpochs
		}
		return epochEnd{}, err
	}
	if len(reply.Topics) != 1 || len(reply.Topics[0].Partitions) != 1 {
		return epochEnd{}, errLeftOut
	}
	found := reply.Topics[0].Partitions[0]
	err = kerr.ErrorForCode(found.ErrorCode)
	// Before Kafka 2.3 the request was for other brokers, and needed their permission.
	if errors.Is(err, kerr.UnsupportedVersion) || errors.Is(err, kerr.ClusterAuthorizationFailed) {
		return epochEnd{}, errNoEpochs
	}
	return epochEnd{found.LeaderEpoch, found.EndOffset}, err
}

// lacks reports whether a kind of request is known to be beyond the broker or the client.
// The client's own errors for that are not exported.
func (c *Cluster) lacks(ctx context.Context, broker int32, key int16) bool {
	allowed, _ := c.client.OptValue(kgo.MaxVersions).(*kversion.Versions)
	if allowed != nil && !allowed.HasKey(key) {
		return true
	}
	request := kmsg.NewPtrApiVersionsRequest()
	request.ClientSoftwareName, request.ClientSoftwareVersion = "shardlease", "1" // a broker refuses empty ones
	reply, err := request.RequestWith(ctx, c.to(broker))
	if err != nil || reply.ErrorCode != 0 {
		return false
	}
	return !slices.ContainsFunc(reply.ApiKeys, func(api kmsg.ApiVersionsResponseApiKey) bool { return api.ApiKey == key })
}

// fetchFrom returns the offset to fetch. That is the last one read while [cursor.explainMissingEpoch] needs to see it.
func (c *cursor) fetchFrom() int64 {
	if c.epochMissing {
		return c.offset - 1
	}
	return c.offset
}

// explainMissingEpoch tells from the fetched batches why the leader lacks the epoch of the last offset read.
// If compaction removed all its batches before this replica copied the log, only later epochs follow, and nothing
// is lost. A batch of an earlier epoch there means that the log parts from what was read, at an unknown offset.
func (c *cursor) explainMissingEpoch(ctx context.Context, batches []byte) error {
	first, _ := cutBatch(batches)
	if !c.epochMissing || first == nil {
		return nil
	}
	epoch := batchEpoch(first)
	if epoch == noEpoch || epoch >= c.epoch {
		c.epochMissing = false
		return nil
	}
	oldest, err := c.oldest(ctx)
	if err != nil {
		return err
	}
	sign := fmt.Sprintf("offset %d, and perhaps some before it, now hold other records than were read", c.offset-1)
	c.startAgain(oldest, sign)
	return errAgain
}
