package kafka

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shardlease/shardlease/internal/pace"
)

// Kafka has one error code for every refused login, so only the text tells these from a wrong password.
var passingRefusals = []string{
	"Too many connects",        // MSK limits the rate of new connections that use IAM
	"Session too short",        // MSK takes no credentials that are about to expire
	"Cannot change principals", // renewed credentials can have another session name
}

// refusedForNow reports whether a broker refused a login that it may accept later.
func refusedForNow(err error) bool {
	return errors.Is(err, kerr.SaslAuthenticationFailed) &&
		slices.ContainsFunc(passingRefusals, func(text string) bool { return strings.Contains(err.Error(), text) })
}

// anyBroker leaves it to the client where a request goes.
const anyBroker = -1

// A destination sends requests to one broker, or to [anyBroker].
type destination struct {
	cluster *Cluster
	broker  int32
}

func (c *Cluster) to(broker int32) destination { return destination{c, broker} }

// Request implements [kmsg.Requestor].
func (d destination) Request(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	way := route{d.broker, request.Key()}
	if err := d.cluster.logins.admit(way); err != nil {
		return nil, err
	}
	var through kmsg.Requestor = d.cluster.client
	if d.broker != anyBroker {
		through = d.cluster.client.Broker(int(d.broker))
	}
	response, err := through.Request(ctx, request)
	d.cluster.logins.note(way, err)
	return response, err
}

// A route includes the kind of request, because fetches have connections of their own.
type route struct {
	broker int32
	key    int16
}

// logins spaces out the requests on routes whose logins are refused. Each opens a new connection, so
// with every partition retrying by itself, one worker could keep a broker over its limit on those.
type logins struct {
	mu      sync.Mutex
	refused map[route]*refusal
}

type refusal struct {
	err     error
	until   time.Time
	backoff pace.Backoff
}

// admit returns the route's last refusal, unless it is time for another try.
func (l *logins) admit(way route) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	last := l.refused[way]
	if last == nil {
		return nil
	}
	if time.Now().Before(last.until) {
		return last.err
	}
	last.until = time.Now().Add(last.backoff.Next())
	return nil
}

// note takes the outcome of a request that was admitted.
func (l *logins) note(way route, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !errors.Is(err, kerr.SaslAuthenticationFailed) {
		delete(l.refused, way)
		return
	}
	if l.refused[way] == nil {
		l.refused[way] = &refusal{backoff: pace.Backoff{Min: 500 * time.Millisecond, Max: 4 * time.Second}}
	}
	l.refused[way].err = err
}
