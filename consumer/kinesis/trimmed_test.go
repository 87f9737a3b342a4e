package kinesis_test

import (
	"bytes"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/shardlease/shardlease/consumer"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/fakekinesis"
)

func (r *rig) seeks() int { return r.Calls("GetShardIterator") + r.Calls("SubscribeToShard") }

func TestTrimmedKCLCheckpointGoesOnAtTheOldestRecordWithoutAnAlarm(t *testing.T) {
	for name, retention := range map[string]time.Duration{"as ever": fakekinesis.Retention, "raised": 7 * fakekinesis.Retention} {
		t.Run(name, func(t *testing.T) {
			bothWays(t, 1, func(r *rig) {
				r.put("0", 1)
				time.Sleep(2 * time.Hour)
				r.put("0", 2)
				time.Sleep(fakekinesis.Retention - time.Hour)
				r.SetRetention(retention)
				r.inherit(left("0", position(1)))
				r.start()
				r.expect(2*time.Minute, numbers(2, 3))
				check.Equal(r, "losses", r.lost(), "")
				r.within("seeks, with the checks at start-up", int64(r.seeks()), 2, 4)
			})
		})
	}
}

func TestTrimmedKCLCheckpointOfABusyShardIsReportedAsALoss(t *testing.T) {
	for _, resumes := range []bool{false, true} {
		bothWays(t, 1, func(r *rig) {
			if resumes {
				r.ResumeTrimmed()
			}
			for range 10 {
				r.put("0", 1)
				time.Sleep(2 * time.Minute)
			}
			time.Sleep(fakekinesis.Retention - 11*time.Minute - 30*time.Second)
			r.inherit(left("0", position(1)))
			r.start()
			r.expect(time.Minute, numbers(6, 10))
			check.Equal(r, "reports", strings.Count(r.lost(), "are gone"), 1)
		})
	}
}

func TestAStartNearTheEdgeOfRetentionDeliversNothingFromBefore(t *testing.T) {
	polling(t, 1, func(r *rig) {
		r.put("0", 1)
		time.Sleep(time.Minute)
		r.cfg.From = consumer.At(time.Now())
		time.Sleep(time.Hour)
		r.put("0", 1)
		time.Sleep(23*time.Hour - 3*time.Minute)
		// The first reply has crossed hardly any of the empty stretch.
		lag := regexp.MustCompile(`"MillisBehindLatest":856\d{5}`)
		r.through(func(request *http.Request) (*http.Response, error) {
			reply, err := r.Do(request)
			if err != nil {
				return nil, err
			}
			body, err := io.ReadAll(reply.Body)
			reply.Body = io.NopCloser(bytes.NewReader(lag.ReplaceAll(body, []byte(`"MillisBehindLatest":86210000`))))
			return reply, err
		})
		r.start()
		r.expect(time.Minute, numbers(2, 2))
	})
}
