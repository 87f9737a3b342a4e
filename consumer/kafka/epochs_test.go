package kafka_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/consumers"
	"github.com/shardlease/shardlease/refresher"
)

func withoutEpochLookup() *kversion.Versions {
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.OffsetForLeaderEpoch.Int16(), -1)
	return versions
}

// readAcrossLeaders changes the leader under a running worker, and between two workers.
func (r *rig) readAcrossLeaders() {
	r.put(0, "a")
	w := r.start()
	r.Expect("0", "a")
	r.moveLeader(0)
	r.put(0, "b")
	r.Expect("0", "a b")
	check.OK(r, w.Stop())

	r.moveLeader(0)
	r.put(0, "c")
	w = r.start()
	r.Expect("0", "a b c")
	check.Equal(r, "losses and problems", r.Losses()+w.Problems(), "")
}

func TestReadingGoesOnWhereEpochsCannotBeLookedUp(t *testing.T) {
	t.Run("the broker lacks the request", func(t *testing.T) {
		onFake(t, (*rig).readAcrossLeaders, kfake.MaxVersions(withoutEpochLookup()))
	})
	t.Run("the client is not to send it", func(t *testing.T) {
		onFake(t, func(r *rig) {
			r.options = []kgo.Opt{kgo.MaxVersions(withoutEpochLookup())}
			r.readAcrossLeaders()
		})
	})
	for _, refusal := range []*kerr.Error{kerr.UnsupportedVersion, kerr.ClusterAuthorizationFailed} {
		t.Run(refusal.Message, func(t *testing.T) {
			onFake(t, func(r *rig) {
				r.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetForLeaderEpoch}, Err: refusal, Count: -1})
				r.readAcrossLeaders()
			})
		})
	}
}

func (r *rig) pageAfter(checkpoint refresher.Checkpoint) (consumer.Page, error) {
	reader := consumers.Open(r.T, r.source(), "0", checkpoint)
	for range 3 {
		page, err := reader.Read(r.Context(), &consumers.Room{})
		if err != nil || len(page.Records) > 0 {
			return page, err
		}
	}
	return consumer.Page{}, errors.New("no record came")
}

func TestEpochsMeanNothingOnABrokerThatCannotLookThemUp(t *testing.T) {
	onFake(t, func(r *rig) {
		r.put(0, "a b")
		page, err := r.pageAfter(refresher.Checkpoint{Position: "0", Epoch: 7})
		check.OK(r, err)
		check.OK(r, page.Lost)
		check.Equal(r, "first record", page.Records[0].Position, "1")
	}, kfake.MaxVersions(withoutEpochLookup()))
}

func TestFailedLookupOfAnEpochIsNotTakenForItsAbsence(t *testing.T) {
	onFake(t, func(r *rig) {
		r.put(0, "a b")
		r.moveLeader(0)
		r.answer(kmsg.OffsetForLeaderEpoch, func(kmsg.Request) (kmsg.Response, error) { return nil, errHangUp })
		_, err := r.pageAfter(refresher.Checkpoint{Position: "0"})
		check.Contains(r, fmt.Sprint(err), "reading partition 0")
	})
}

// kfake knows a log's epochs only from its batches, as does a replica that was copied after compaction.
func TestEpochThatWasCompactedAwayIsNoLoss(t *testing.T) {
	onFake(t, func(r *rig) {
		r.topic = r.NewTopic(r, 1, "cleanup.policy", "compact")
		put := func(key, value string) { check.OK(r, r.topic.Produce(kgo.KeyStringRecord(key, value))) }
		put("kept", "a")
		r.moveLeader(0)
		put("k", "b")
		w := r.start()
		r.Expect("0", "a b")
		check.OK(r, w.Stop())

		r.moveLeader(0)
		put("k", "c")
		put("last", "d")
		r.Fake.Compact()
		r.start()
		r.Expect("0", "a b c d")
		check.Equal(r, "losses", r.Losses(), "")
	})
}

func TestMissingEpochIsNoLossIfItsRecordsWereDeleted(t *testing.T) {
	onFake(t, func(r *rig) {
		r.moveLeader(0)
		r.put(0, "a b")
		r.moveLeader(0)
		r.put(0, "c")
		r.topic.DeleteBefore(0, 2)
		r.endEpochAt(0, 2)
		page, err := r.pageAfter(refresher.Checkpoint{Position: "1", Epoch: 1})
		check.OK(r, err)
		check.OK(r, page.Lost)
		check.Equal(r, "first record", page.Records[0].Position, "2")
	})
}

// Offset 1 was read from the leader of epoch 1. The log that won the next election has an older record there.
func TestOlderRecordInPlaceOfOneThatWasReadStartsTheLogAgain(t *testing.T) {
	for _, sinceTheElection := range []string{"c", ""} {
		onFake(t, func(r *rig) {
			r.put(0, "a b")
			r.moveLeader(0)
			r.moveLeader(0)
			r.put(0, sinceTheElection)
			page, err := r.pageAfter(refresher.Checkpoint{Position: "1", Epoch: 1})
			check.OK(r, err)
			check.Contains(r, fmt.Sprint(page.Lost), "offset 1", "now hold other records")
			check.Equal(r, "first record", page.Records[0].Position, "0")
		})
	}
}
