package kinesis

import (
	"bytes"
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/internal/allowance"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/fakekinesis"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
	"github.com/shardlease/shardlease/refresher"
)

func replying(reply string) *kinesis.Client {
	return kinesis.NewFromConfig(testserver.Script(func(string, string) (int, string) { return 200, reply }).Config())
}

func TestDecoderAgreesWithTheSDK(t *testing.T) {
	for _, reply := range []string{
		`{"Records":[],"NextShardIterator":"a\/b","MillisBehindLatest":86400000}`,
		`{"Records":null,"NextShardIterator":null,"ChildShards":[{"ShardId":"c","ParentShards":["p"],"HashKeyRange":{"StartingHashKey":"0","EndingHashKey":"9"}}],"New":{"a":[1]}}`,
		`{"Records":[{"ApproximateArrivalTimestamp":1.798903445123E9,"Data":"\/\/8=","PartitionKey":"\u00e9\ud83d\udd11\"\n","SequenceNumber":"49","EncryptionType":"KMS"},
		  { "SequenceNumber" : "50", "PartitionKey": null, "Data" : "", "ApproximateArrivalTimestamp": 1798903446 }],"ChildShards":[]}`,
	} {
		in := &kinesis.GetRecordsInput{ShardIterator: aws.String("i")}
		want, err := replying(reply).GetRecords(t.Context(), in)
		check.OK(t, err)
		decoder := recordsDecoder{allowed: &allowance.Allowance{Room: anyRoom{}}}
		got, err := replying(reply).GetRecords(t.Context(), in, decoder.install)
		check.OK(t, err)
		check.Equal(t, "iterator", got.NextShardIterator, want.NextShardIterator)
		check.Equal(t, "lag", got.MillisBehindLatest, want.MillisBehindLatest)
		check.Equal(t, "children", got.ChildShards, want.ChildShards)
		check.Equal(t, "records", len(decoder.records), len(want.Records))
		for i, r := range want.Records {
			check.Equal(t, "record", decoder.records[i], consumer.Record{
				Position: *r.SequenceNumber, Key: aws.ToString(r.PartitionKey), Data: r.Data, Time: r.ApproximateArrivalTimestamp.Round(time.Millisecond).UTC(),
			})
		}
	}
}

type anyRoom struct{}

func (anyRoom) Borrow(*consumer.Buffer) bool { return false }

func (anyRoom) PageSize() int64                      { return 1 << 20 }
func (anyRoom) Reserve(context.Context, int64) error { return nil }

// A reply that was cut short has no iterator, and must not pass for the end of the shard.
func TestBrokenReplyIsAnErrorAndNotTheEnd(t *testing.T) {
	for _, reply := range []string{``, `{}`, `{"Records":[{"Data":"aGk="}`, `{"Records":[{"Data":"!"}],"NextShardIterator":"i"}`} {
		synctest.Test(t, func(t *testing.T) {
			p := New(replying(reply), Config{Stream: "s"}).NewReader("x", refresher.Checkpoint{Position: refresher.TrimHorizon}).(*poller)
			p.iterator = aws.String("i")
			page, err := p.Read(t.Context(), anyRoom{})
			check.Equal(t, reply+" fails", err != nil, true)
			check.Equal(t, "page", page, consumer.Page{})
		})
	}
}

func TestAggregateIsUnpackedWhateverItsHashKeys(t *testing.T) {
	outer := consumer.Record{Position: "7", Key: "outer", Data: fakekinesis.Aggregate("a", "")}
	check.Equal(t, "records", unpackAll([]consumer.Record{{Position: "6"}, outer}, 0), []consumer.Record{
		{Position: "6"}, {Position: "7", Key: "inner", Data: []byte("a")}, {Position: "7", SubSequence: 1, Key: "inner", Data: []byte{}},
	})
}

// Whatever the message, a record is either passed whole or unpacked in order, and never dropped.
func FuzzUnpack(f *testing.F) {
	good := fakekinesis.Aggregate("a", "bc")
	f.Add(good[4 : len(good)-16])
	f.Add([]byte{})
	f.Add([]byte{1<<3 | 2, 1, 'k'})                                           // no records
	f.Add([]byte{1<<3 | 2, 1, 'k', 3<<3 | 2, 4, 1 << 3, 1, 3<<3 | 2, 0})      // a key index out of range
	f.Add([]byte{3<<3 | 2, 5, 3<<3 | 2, 1, 'd', 1 << 3, 0, 1<<3 | 2, 1, 'k'}) // fields in another order
	f.Add(append(bytes.Clone(good[4:len(good)-16]), 3<<3|2, 2, 1<<3, 0))      // good records, then one without data
	f.Fuzz(func(t *testing.T, message []byte) {
		for _, data := range [][]byte{message, fakekinesis.Seal(message)} {
			outer := consumer.Record{Position: "7", Key: "outer", Data: data}
			got := unpackAll([]consumer.Record{outer, {Position: "8"}}, 0)
			check.Equal(t, "the next record", got[len(got)-1], consumer.Record{Position: "8"})
			got = got[:len(got)-1]
			check.Equal(t, "something is left", len(got) > 0, true)
			for i, record := range got {
				check.Equal(t, "place", record.Checkpoint(), refresher.Checkpoint{Position: "7", SubSequence: int64(i)})
				check.Equal(t, "data comes from the record", bytes.Contains(data, record.Data), true)
			}
		}
	})
}
