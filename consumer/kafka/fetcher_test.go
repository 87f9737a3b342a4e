package kafka

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shardlease/shardlease/internal/testkit/check"
)

// A partition that the broker passes over would otherwise be read only when it
// came first in a reply, which lets in one for each fetch.
func TestPassedOverPartitionIsNotLeftWaiting(t *testing.T) {
	const small = 16 << 10
	full := encode(kmsg.RecordBatch{}, kmsg.Record{Value: make([]byte, 1<<20)})
	f := &fetcher{cluster: &Cluster{}}
	var answers []answer
	add := func(reserved bool, batches []byte) *call {
		c := &call{want: want{bytes: small, reserved: reserved}, seat: &seat{}, until: time.Now().Add(time.Hour), answered: make(chan answer, 1)}
		p := kmsg.NewFetchResponseTopicPartition()
		p.HighWatermark, p.RecordBatches = 1, batches
		f.waiting, answers = append(f.waiting, c), append(answers, answer{FetchResponseTopicPartition: p})
		return c
	}
	add(true, full)
	largeBatch, noRoomYet := add(true, nil), add(false, nil)
	add(true, full)
	replyWasFull := add(true, nil)
	f.deliver(append([]*call{}, f.waiting...), answers, 2*len(full))

	check.Equal(t, "still waiting", f.waiting, []*call{largeBatch, replyWasFull})
	check.Equal(t, "bytes that they ask for next", []int32{largeBatch.bytes, replyWasFull.bytes}, []int32{4 * small, small})
	check.Is(t, (<-noRoomYet.answered).err, errUnreserved)
}

func TestFetchEndsAtALargeBatchOfKnownSize(t *testing.T) {
	first, second := encode(kmsg.RecordBatch{}, kmsg.Record{}), encode(kmsg.RecordBatch{FirstOffset: 1}, kmsg.Record{Value: make([]byte, 50)})
	r := &reader{cursor: cursor{source: offlineSource(t)}}
	a := answer{FetchResponseTopicPartition: kmsg.FetchResponseTopicPartition{RecordBatches: append(first, second[:lengthEnd]...)}}
	d, err := r.source.decode(t.Context(), a, 0, 1<<20, ample(t))
	check.OK(t, err)
	r.page(a, d)
	check.Equal(t, "for a small page and a large one", []int64{r.ask(200), r.ask(3000)}, []int64{int64(len(second)) + lengthEnd, 3000})
}
