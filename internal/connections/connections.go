// Package connections makes the AWS SDK's HTTP client fit for a worker, which has
// many calls under way at once and cannot wait long for any.
//
// Behind a NAT or a load balancer, every open connection can fall silent at the same
// moment without being closed. Go's transport would then send call after call on
// one dead connection after another, and each would run into its deadline.
package connections

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
)

const (
	// A worker polls every shard that it holds at once. With the ten idle connections
	// that the SDK keeps, most calls would pay for a new TLS handshake.
	maxIdle = 1024

	// A call that has had no reply for this long casts doubt on the idle connections.
	doubtAfter = time.Second

	// All calls share one HTTP/2 connection, so it is never idle. It is sent a ping once
	// nothing has arrived on it for pingAfter, and is closed if that goes unanswered.
	pingAfter   = 3 * time.Second
	pingTimeout = 4 * time.Second

	// Go buffers 4 MiB of each unread HTTP/2 stream. This much still carries a full shard from another continent.
	streamWindow = 512 << 10
)

// A Pool is an HTTP client that closes its idle connections when a call goes unanswered.
type Pool struct {
	client aws.HTTPClient
	// purges counts the times that the idle connections were closed.
	purges atomic.Int64
}

// New returns a pool with the settings of client. If that is the SDK's own kind, the pool has
// connections of its own, tuned for a worker. Any other client is used with the settings that it has.
func New(client aws.HTTPClient) *Pool {
	buildable, ok := client.(*awshttp.BuildableClient)
	if !ok {
		return &Pool{client: client}
	}
	return &Pool{client: &http.Client{
		Transport: tune(buildable.GetTransport()),
		Timeout:   buildable.GetTimeout(),
		// A signed request is not to be sent anywhere else.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

func tune(transport *http.Transport) *http.Transport {
	transport.MaxIdleConnsPerHost = max(transport.MaxIdleConnsPerHost, maxIdle)
	transport.MaxIdleConns = 0 // no further limit
	if transport.HTTP2 == nil {
		transport.HTTP2 = &http.HTTP2Config{}
	}
	transport.HTTP2.SendPingTimeout = pingAfter
	transport.HTTP2.PingTimeout = pingTimeout
	transport.HTTP2.MaxReceiveBufferPerStream = streamWindow
	return transport
}

// Do implements [aws.HTTPClient].
func (p *Pool) Do(request *http.Request) (*http.Response, error) {
	purges := p.purges.Load()
	// If there has been a purge since this call was sent, the idle connections are newer than its own.
	purgeOnce := func() {
		if p.purges.CompareAndSwap(purges, purges+1) {
			p.CloseIdleConnections()
		}
	}
	doubt := time.AfterFunc(doubtAfter, purgeOnce)
	defer doubt.Stop()

	reply, err := p.client.Do(withPlainBody(request))
	if errors.Is(err, context.DeadlineExceeded) {
		purgeOnce()
	}
	return reply, err
}

// CloseIdleConnections is for a caller that has its own reason to think that a connection has fallen silent.
func (p *Pool) CloseIdleConnections() {
	if client, ok := p.client.(interface{ CloseIdleConnections() }); ok {
		client.CloseIdleConnections()
	}
}
