package kinesis_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	awskinesis "github.com/aws/aws-sdk-go-v2/service/kinesis"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/fakenet"
)

// onNetworks runs a test both ways and over both protocols, with the SDK's default client.
func onNetworks(t *testing.T, shards int, test func(*rig, *fakenet.Network)) {
	for _, protocol := range []fakenet.Protocol{fakenet.HTTP1, fakenet.HTTP2} {
		t.Run(strings.ReplaceAll(string(protocol), "/", ""), func(t *testing.T) {
			bothWays(t, shards, func(r *rig) {
				network := fakenet.New(r, protocol, r.Stream)
				r.client = awskinesis.NewFromConfig(network.Config())
				test(r, network)
			})
		})
	}
}

// watchLog keeps the next workers' warnings and errors.
func (r *rig) watchLog() *observer.ObservedLogs {
	core, logs := observer.New(zap.WarnLevel)
	r.cfg.Logger = zap.New(core)
	return logs
}

// through makes the next workers' calls pass through a function.
func (r *rig) through(do doer) {
	r.client = awskinesis.New(r.Client().Options(), func(o *awskinesis.Options) { o.HTTPClient = do })
}

type doer func(*http.Request) (*http.Response, error)

func (d doer) Do(request *http.Request) (*http.Response, error) { return d(request) }

func TestReadingResumesSoonAfterEveryConnectionFallsSilent(t *testing.T) {
	const shards = 8
	onNetworks(t, shards, func(r *rig, network *fakenet.Network) {
		network.SetDelay(func() time.Duration { return 20 * time.Millisecond })
		logs, counted := r.watchLog(), r.tally()
		r.start()
		for round := range int64(2) {
			time.Sleep(10100 * time.Millisecond)
			network.Silence()
			r.fillAll(shards, 1, 1)
			time.Sleep(9 * time.Second)
			check.Equal(r, "records", counted.records.Load(), (round+1)*shards)
		}
		check.Equal(r, "complaints", logs.Len(), 0)
	})
}

// The links are slower than any real one, so that few bytes take long.
func TestSlowLinkIsKeptBusyAndNoReplyIsCutOff(t *testing.T) {
	for name, c := range map[string]struct{ shards, records, size, bitsPerSecond int }{
		"backlog":      {shards: 2, records: 30, size: 10_000, bitsPerSecond: 150_000},
		"many shards":  {shards: 20, records: 1, size: 20_000, bitsPerSecond: 100_000},
		"large record": {shards: 1, records: 1, size: 400_000, bitsPerSecond: 70_000},
	} {
		t.Run(name, func(t *testing.T) {
			onNetworks(t, c.shards, func(r *rig, network *fakenet.Network) {
				network.SetRate(c.bitsPerSecond)
				r.fillAll(c.shards, c.records, c.size)
				counted := r.tally()
				r.start()
				bits := c.shards * c.records * c.size * 4 / 3 * 8
				time.Sleep(time.Duration(bits/c.bitsPerSecond) * time.Second * 5 / 4)
				check.Equal(r, "records", counted.records.Load(), int64(c.shards*c.records))
			})
		})
	}
}

func TestRepliesShrinkToWhatASlowLinkCarries(t *testing.T) {
	polling(t, 1, func(r *rig) {
		network := fakenet.New(r, fakenet.HTTP1, r.Stream)
		network.SetRate(200_000)
		r.client = awskinesis.NewFromConfig(network.Config())
		r.fillAll(1, 1000, 2000)
		counted := r.tally()
		r.start()
		time.Sleep(20 * time.Second)
		r.within("records, of 177 that the link could carry", counted.records.Load(), 140, 177)
		r.within("longest pause in ms", counted.longestPause.Load()/1e6, 1, 5000)
	})
}

func TestLateRepliesAreWaitedFor(t *testing.T) {
	onNetworks(t, 2, func(r *rig, network *fakenet.Network) {
		r.start()
		time.Sleep(time.Second)
		network.SetDelay(func() time.Duration { return 12 * time.Second })
		r.Mute()
		time.Sleep(time.Second)
		r.put("0", 3)
		r.expect(time.Minute, numbers(1, 3))
	})
}

func TestBusyShardsKeepTheirConnections(t *testing.T) {
	const shards = 40
	polling(t, shards, func(r *rig) {
		network := fakenet.New(r, fakenet.HTTP1, r.Stream)
		network.SetDelay(func() time.Duration { return 300 * time.Millisecond })
		r.client = awskinesis.NewFromConfig(network.Config())
		r.fillAll(shards, 1, 1)
		r.start()
		time.Sleep(5 * time.Second)
		r.within("connections made", int64(network.Dials()), 1, shards+2)
	})
}

func TestPassingFaultIsRiddenOutQuietlyAndALastingOneIsReported(t *testing.T) {
	status := func(code int, body string) doer {
		return func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: code, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(body))}, nil
		}
	}
	for name, fault := range map[string]doer{
		"500":       status(500, `{"__type":"InternalFailure"}`),
		"503":       status(503, `<html>Service Unavailable</html>`),
		"408":       status(408, ""),
		"429":       status(429, ""),
		"cut short": status(200, `{"Records":[`),
		"reset":     func(*http.Request) (*http.Response, error) { return nil, errors.New("connection reset by peer") },
	} {
		t.Run(name, func(t *testing.T) {
			bothWays(t, 1, func(r *rig) {
				var faults atomic.Int64
				r.through(func(request *http.Request) (*http.Response, error) {
					target := request.Header.Get("X-Amz-Target")
					reads := strings.HasSuffix(target, "GetRecords") || strings.HasSuffix(target, "SubscribeToShard")
					if reads && faults.Add(-1) >= 0 {
						return fault(request)
					}
					return r.Do(request)
				})
				logs := r.watchLog()
				w := r.start()
				for round := 1; round <= 3; round++ {
					time.Sleep(time.Second)
					faults.Store(2)
					r.Mute()
					r.put("0", 1)
					r.expect(12*time.Second, []string{strconv.Itoa(round)})
				}
				check.Equal(r, "complaints", logs.Len(), 0)

				faults.Store(1000)
				r.Mute()
				time.Sleep(45 * time.Second)
				check.Contains(r, fmt.Sprint(w.Health()), "cannot read shard")
			})
		})
	}
}
