//go:build unix

package account

import (
	"bytes"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"

	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
)

// wholeDynamoDB returns the URL of a server that can run the whole suite. It joins two, because
// dynalite has no transactions, and minidyn does not pass the store suite.
func wholeDynamoDB(t *testing.T) string {
	forStores := proxyTo(t, testserver.DynamoDB(t))
	forFleet := proxyTo(t, testserver.DynamoDBWithTransactions(t))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		if bytes.Contains(body, []byte(`-fleet"`)) {
			forFleet.ServeHTTP(w, r)
		} else {
			forStores.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func proxyTo(t *testing.T, target string) http.Handler {
	to, err := url.Parse(target)
	check.OK(t, err)
	transport := &http.Transport{MaxIdleConnsPerHost: 64}
	t.Cleanup(transport.CloseIdleConnections)
	proxy := httputil.NewSingleHostReverseProxy(to)
	proxy.Transport, proxy.ErrorLog = transport, log.New(io.Discard, "", 0)
	return proxy
}
