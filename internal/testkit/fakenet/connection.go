package fakenet

import (
	"context"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/shardlease/shardlease/internal/pace"
)

const (
	packetSize = 16 << 10
	// A sender waits once this many of its packets are on their way, as when a socket's buffer is full.
	packetsInFlight = 64
)

// A connection is a pipe from each side to the network, which copies between them.
type connection struct {
	client, server net.Conn
	silent         atomic.Bool
	ctx            context.Context
	close          context.CancelFunc
}

// newConnection is given how long a packet to the client takes.
func newConnection(downlink func(bytes int) time.Duration) *connection {
	client, clientSide := net.Pipe()
	server, serverSide := net.Pipe()
	c := &connection{client: client, server: server}
	c.ctx, c.close = context.WithCancel(context.Background())
	context.AfterFunc(c.ctx, func() {
		_, _ = clientSide.Close(), serverSide.Close() // pipes always close
	})
	go c.deliver(c.collect(clientSide), serverSide, func(int) time.Duration { return 0 })
	go c.deliver(c.collect(serverSide), clientSide, downlink)
	return c
}

// collect returns the packets that one side sends, until it closes.
func (c *connection) collect(from net.Conn) <-chan []byte {
	packets := make(chan []byte, packetsInFlight)
	go func() {
		defer close(packets)
		buffer := make([]byte, packetSize)
		for {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			packets <- append([]byte(nil), buffer[:n]...)
		}
	}()
	return packets
}

// deliver passes packets on, and after them the sender's closing. A silent connection loses both.
func (c *connection) deliver(packets <-chan []byte, to net.Conn, travel func(bytes int) time.Duration) {
	for packet := range packets {
		if c.silent.Load() || c.ctx.Err() != nil {
			continue
		}
		if wait := travel(len(packet)); wait > 0 {
			pace.Sleep(c.ctx, wait)
		}
		if _, err := to.Write(packet); err != nil {
			c.close()
		}
	}
	if !c.silent.Load() {
		c.close()
	}
}

// A lateWriter waits before it sends the first of a reply.
type lateWriter struct {
	http.ResponseWriter
	ctx   context.Context
	delay time.Duration
}

func (w *lateWriter) wait() {
	if w.delay > 0 {
		pace.Sleep(w.ctx, w.delay)
		w.delay = 0
	}
}

func (w *lateWriter) WriteHeader(status int) {
	w.wait()
	w.ResponseWriter.WriteHeader(status)
}

func (w *lateWriter) Write(data []byte) (int, error) {
	w.wait()
	return w.ResponseWriter.Write(data)
}

func (w *lateWriter) Flush() {
	w.wait()
	w.ResponseWriter.(http.Flusher).Flush()
}
