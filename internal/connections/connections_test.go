package connections_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/shardlease/shardlease/internal/batch"
	"github.com/shardlease/shardlease/internal/connections"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/fakenet"
)

const replySize = 100 << 10

func newNetwork(t *testing.T, protocol fakenet.Protocol) *fakenet.Network {
	network := fakenet.New(t, protocol, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write(make([]byte, replySize)) // the client may have gone
	}))
	network.SetDelay(func() time.Duration { return 10 * time.Millisecond })
	return network
}

func call(client aws.HTTPClient, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://127.0.0.1:1", strings.NewReader("{}"))
	if err != nil {
		return err
	}
	reply, err := client.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	_, err = io.Copy(io.Discard, reply.Body)
	return err
}

func callAtOnce(t *testing.T, client aws.HTTPClient, calls int) {
	check.OK(t, batch.Each(make([]int, calls), func(int) error { return call(client, time.Minute) }))
}

// outage returns how long calls fail, one after another, once the open connections have fallen silent.
func outage(t *testing.T, network *fakenet.Network, client aws.HTTPClient, timeout time.Duration) time.Duration {
	callAtOnce(t, client, 10)
	network.Silence()
	start := time.Now()
	for time.Since(start) < time.Minute && call(client, timeout) != nil {
		time.Sleep(time.Millisecond)
	}
	return time.Since(start).Round(100 * time.Millisecond)
}

func TestCallsResumeSoonAfterTheConnectionsFallSilent(t *testing.T) {
	for _, c := range []struct {
		protocol            fakenet.Protocol
		timeout             time.Duration
		withSDK, withinPool time.Duration
	}{
		{fakenet.HTTP1, 2 * time.Second, 20 * time.Second, 2 * time.Second},
		{fakenet.HTTP1, 200 * time.Millisecond, 2 * time.Second, 200 * time.Millisecond},
		{fakenet.HTTP2, 2 * time.Second, time.Minute, 7 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			network := newNetwork(t, c.protocol)
			plain := network.Config().HTTPClient
			check.Equal(t, "outage of the SDK's client", outage(t, network, plain, c.timeout), c.withSDK)
			if got := outage(t, network, connections.New(plain), c.timeout); got > c.withinPool {
				t.Errorf("%s: the outage lasted %v, want at most %v", c.protocol, got, c.withinPool)
			}
		})
	}
}

func TestManyCallsAtOnceKeepTheirConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := newNetwork(t, fakenet.HTTP1)
		pool := connections.New(network.Config().HTTPClient)
		callAtOnce(t, pool, 16)
		time.Sleep(time.Second)
		callAtOnce(t, pool, 16)
		check.Equal(t, "connections made", network.Dials(), 16)
	})
}

func TestASlowLinkIsNotTakenForADeadOne(t *testing.T) {
	for _, protocol := range []fakenet.Protocol{fakenet.HTTP1, fakenet.HTTP2} {
		synctest.Test(t, func(t *testing.T) {
			network := newNetwork(t, protocol)
			network.SetRate(8 * replySize)
			start := time.Now()
			callAtOnce(t, connections.New(network.Config().HTTPClient), 16)
			check.Equal(t, "time for all replies", time.Since(start).Round(time.Second), 16*time.Second)
		})
	}
}
