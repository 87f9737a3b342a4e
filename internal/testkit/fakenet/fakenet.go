// Package fakenet is a network in memory between the AWS SDK's own HTTP client and a
// handler. It works on fake time, and has the faults of a real one: connections that
// fall silent, a slow link and late replies.
package fakenet

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/credentials"
)

// A Protocol is a version of HTTP. Neither is encrypted here.
type Protocol string

// The protocols. DynamoDB speaks the first, and Kinesis both.
const (
	HTTP1 Protocol = "HTTP/1.1"
	HTTP2 Protocol = "HTTP/2"
)

// A Network connects one client host to one server.
type Network struct {
	protocols http.Protocols
	accepted  chan net.Conn
	closed    chan struct{}

	mu          sync.Mutex
	connections []*connection
	delay       func() time.Duration
	bytesPerSec int
	linkFreeAt  time.Time // when the link has carried all that it has been given
}

// New serves handler until the test ends.
func New(t testing.TB, protocol Protocol, handler http.Handler) *Network {
	n := &Network{accepted: make(chan net.Conn), closed: make(chan struct{})}
	n.protocols.SetHTTP1(protocol == HTTP1)
	n.protocols.SetUnencryptedHTTP2(protocol == HTTP2)

	var running sync.WaitGroup
	server := &http.Server{Protocols: &n.protocols, ErrorLog: log.New(io.Discard, "", 0)}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handler.ServeHTTP(&lateWriter{ResponseWriter: w, delay: n.nextDelay(), ctx: r.Context()}, r)
	})
	running.Go(func() { _ = server.Serve(listener{n}) }) // it ends with the network
	t.Cleanup(func() {
		_ = server.Close() // its listener cannot fail
		for _, c := range n.all() {
			c.close()
		}
		running.Wait()
	})
	return n
}

// Config returns a configuration with dummy credentials, whose HTTP client has the SDK's default settings.
func (n *Network) Config() aws.Config {
	return aws.Config{
		Region:       "us-east-1",
		BaseEndpoint: aws.String("http://127.0.0.1:1"),
		Credentials:  credentials.NewStaticCredentialsProvider("test", "test", ""),
		HTTPClient: awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
			t.DialContext, t.Protocols, t.Proxy = n.dial, &n.protocols, nil
		}),
	}
}

// Silence makes the open connections lose all that is sent on them, without closing. New ones work.
func (n *Network) Silence() {
	for _, c := range n.all() {
		c.silent.Store(true)
	}
}

// SetRate limits what all connections together carry to the client. With 0 there is no limit.
func (n *Network) SetRate(bitsPerSecond int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.bytesPerSec = bitsPerSecond / 8
}

// SetDelay holds each reply back, once the server has acted on the request. With nil there is no delay.
func (n *Network) SetDelay(delay func() time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.delay = delay
}

// Dials returns how many connections have been made.
func (n *Network) Dials() int { return len(n.all()) }

func (n *Network) all() []*connection {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.connections
}

func (n *Network) nextDelay() time.Duration {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.delay == nil {
		return 0
	}
	return n.delay()
}

// carry returns how long a packet takes to reach the client, behind those that were sent before it.
func (n *Network) carry(bytes int) time.Duration {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.bytesPerSec == 0 {
		return 0
	}
	wait := max(time.Until(n.linkFreeAt), 0) + time.Duration(bytes)*time.Second/time.Duration(n.bytesPerSec)
	n.linkFreeAt = time.Now().Add(wait)
	return wait
}

func (n *Network) dial(context.Context, string, string) (net.Conn, error) {
	c := newConnection(n.carry)
	n.mu.Lock()
	n.connections = append(n.connections, c)
	n.mu.Unlock()
	select {
	case n.accepted <- c.server:
		return c.client, nil
	case <-n.closed:
		c.close()
		return nil, net.ErrClosed
	}
}

type listener struct{ network *Network }

func (l listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.network.accepted:
		return conn, nil
	case <-l.network.closed:
		return nil, net.ErrClosed
	}
}

func (l listener) Close() error {
	close(l.network.closed)
	return nil
}

func (listener) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1} }
