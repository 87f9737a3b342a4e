package testserver

import (
	"bytes"
	"context"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/shardlease/shardlease/internal/testkit/check"
)

// A Request is an API call passing through a proxy.
type Request struct {
	Operation string
	Body      []byte
	// Done is closed when the client has given up.
	Done <-chan struct{}

	w     http.ResponseWriter
	r     *http.Request
	proxy *httputil.ReverseProxy
}

// Forward passes the request on and returns the reply.
func (r Request) Forward() { r.send(r.w) }

// Exchange is Forward, and also returns the reply's body.
func (r Request) Exchange() []byte {
	reply := httptest.NewRecorder()
	r.send(reply)
	maps.Copy(r.w.Header(), reply.Header())
	r.w.WriteHeader(reply.Code)
	_, _ = r.w.Write(reply.Body.Bytes()) // the client may have gone
	return reply.Body.Bytes()
}

// LoseReply passes the request on, even if the client has gone, and cuts the connection.
func (r Request) LoseReply() {
	r.send(httptest.NewRecorder())
	panic(http.ErrAbortHandler)
}

// Fail answers with an AWS error.
func (r Request) Fail(code string) {
	status, reply := Fault(code)
	r.w.WriteHeader(status)
	_, _ = io.WriteString(r.w, reply) // the client may have gone
}

func (r Request) send(w http.ResponseWriter) {
	out := r.r.Clone(context.WithoutCancel(r.r.Context()))
	out.Body = io.NopCloser(bytes.NewReader(r.Body))
	r.proxy.ServeHTTP(w, out)
}

// Proxy returns the URL of a loopback proxy to target, whose requests go to handle.
func Proxy(t testing.TB, target string, handle func(Request)) string {
	proxy := reverseProxy(t, target)
	return serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err == nil {
			_, operation, _ := strings.Cut(r.Header.Get("X-Amz-Target"), ".")
			handle(Request{Operation: operation, Body: body, Done: r.Context().Done(), w: w, r: r, proxy: proxy})
		}
	}))
}

func reverseProxy(t testing.TB, target string) *httputil.ReverseProxy {
	to, err := url.Parse(target)
	check.OK(t, err)
	transport := &http.Transport{MaxIdleConnsPerHost: 256}
	t.Cleanup(transport.CloseIdleConnections)
	proxy := httputil.NewSingleHostReverseProxy(to)
	proxy.Transport, proxy.ErrorLog = transport, log.New(io.Discard, "", 0)
	return proxy
}

// serve returns the URL on loopback of a handler, which is served until the test ends.
func serve(t testing.TB, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}
