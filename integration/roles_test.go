//go:build unix

package integration

import (
	"crypto/tls"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/fakekinesis"
	"github.com/shardlease/shardlease/internal/testkit/fakests"
	"github.com/shardlease/shardlease/internal/testkit/testkafka"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
)

const readerRole = "arn:aws:iam::999999999999:role/reader"

// addSTS gives the processes that are started from now on an STS.
func (c *cluster) addSTS() *fakests.Server {
	sts := fakests.New(time.Hour)
	server := httptest.NewServer(sts)
	c.Cleanup(server.Close)
	c.env = append(c.env, "AWS_ENDPOINT_URL_STS="+server.URL)
	return sts
}

// admitOnlyTheRole makes kfake take IAM logins as MSK does. The first meets the limit on new connections.
func admitOnlyTheRole(fake *kfake.Cluster, sts *fakests.Server) {
	fake.ControlKey(kmsg.SASLHandshake.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		return request.ResponseKind(), nil, true
	})
	var asked atomic.Bool
	fake.ControlKey(kmsg.SASLAuthenticate.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		var login map[string]string
		err := json.Unmarshal(request.(*kmsg.SASLAuthenticateRequest).SASLAuthBytes, &login)
		key, _, _ := strings.Cut(login["x-amz-credential"], "/")
		session, _ := sts.Session(key)

		reply := request.ResponseKind().(*kmsg.SASLAuthenticateResponse)
		switch {
		case !asked.Swap(true):
			reply.ErrorCode, reply.ErrorMessage = kerr.SaslAuthenticationFailed.Code, new("Too many connects")
		case session.Role != readerRole:
			reply.ErrorCode, reply.ErrorMessage = kerr.SaslAuthenticationFailed.Code, new("Access denied")
		default:
			reply.SASLAuthBytes = []byte(`{"version":"2020_10_22"}`)
		}
		return reply, err, true
	})
}

func TestMSKIsReadAndResetWithTheStreamRole(t *testing.T) {
	t.Parallel()
	certified := httptest.NewTLSServer(nil) // only for its certificate
	certified.Close()
	ca := filepath.Join(t.TempDir(), "ca.pem")
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certified.Certificate().Raw})
	check.OK(t, os.WriteFile(ca, certificate, 0o600))
	k := testkafka.Fake(t, kfake.TLS(&tls.Config{Certificates: certified.TLS.Certificates}), kfake.SeedTopics(1, "orders"))
	c := newKafkaCluster(t, testkafka.Fake(t), 1)
	c.stream, c.brokers = "orders", k.Address
	admitOnlyTheRole(k.Fake, c.addSTS())

	login := []string{"--sasl", "aws-msk-iam", "--tls-ca", ca}
	asRole := append([]string{"--stream-role", readerRole}, login...)
	w := c.start("w", asRole...)
	w.awaitLog("took lease")
	w.drain()
	check.Contains(t, w.log(), "Too many connects")

	reset := []string{"reset", "--table", c.table, "--to", "latest", "--brokers", c.brokers}
	_, stderr, _ := c.run(append(reset, login...)...)
	check.Contains(t, stderr, "Access denied")
	stdout, _, code := c.run(append(reset, asRole...)...)
	check.Contains(t, stdout, "orders/0")
	check.Equal(t, "exit code", code, 0)
}

// A caller is who signed a request, and for which region. The process's own keys have no role.
type caller struct{ role, region string }

// onlyFor serves handler, and fails the test if anyone else calls.
func (c *cluster) onlyFor(want caller, sts *fakests.Server, handler http.Handler) (address string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		key, region := fakests.Signer(r)
		session, _ := sts.Session(key)
		if got := (caller{session.Role, region}); got != want {
			c.Errorf("%s was called by %v, want %v", r.Header.Get("X-Amz-Target"), got, want)
		}
		handler.ServeHTTP(w, r)
	}))
	c.Cleanup(server.Close)
	return server.URL
}

func TestARNsAndTheStreamRoleWorkWhateverTheRegion(t *testing.T) {
	t.Parallel()
	stream := fakekinesis.NewAccount("eu-west-1", "999999999999").NewStream("orders", 1)
	stream.Put("0", []byte("tea"))
	tables, err := url.Parse(testserver.DynamoDB(t))
	check.OK(t, err)
	c := &cluster{TB: t, command: binary(t), stream: stream.ARN()}
	sts := c.addSTS()
	c.env = append(c.env, testserver.Env(
		c.onlyFor(caller{"", "ap-south-1"}, sts, httputil.NewSingleHostReverseProxy(tables)),
		c.onlyFor(caller{readerRole, "eu-west-1"}, sts, stream))...)
	succeed := func(args ...string) string {
		stdout, stderr, code := c.run(args...)
		check.Equal(t, "exit code after "+stderr, code, 0)
		return stdout
	}
	name := testserver.Name()
	c.env, c.table = append(c.env, "AWS_REGION=ap-south-1"), "arn:aws:dynamodb:ap-south-1:000000000000:table/"+name
	succeed("table", "create", "--table", name)

	for region, flags := range map[string][]string{"": nil, "us-east-1": {"--fan-out-name", stream.RegisterAs("theirs")}} {
		c.env = append(c.env, "AWS_REGION="+region)
		w, lines := c.firstLines(1, append(flags, "--stream-role", readerRole, "--format", "raw")...)
		check.Equal(t, "lines", lines, []string{"tea"})
		w.drain()
		check.Contains(t, succeed("status", "--table", c.table), "orders/0")
		succeed("reset", "--table", c.table, "--stream", c.stream, "--stream-role", readerRole, "--to", "oldest", "--yes")
	}
}
