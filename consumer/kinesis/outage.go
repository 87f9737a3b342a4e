package kinesis

import (
	"errors"
	"net/http"
	"strings"
	"time"

	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/refresher"
)

const (
	// Throttling is normal on a shared shard, and is reported only if it lasts this long.
	throttlePatience = 30 * time.Second
	// So are a server's error and a lost connection now and then.
	faultPatience = 10 * time.Second
)

// An outage is a reader's run of failures. The zero value is none.
type outage struct {
	began    time.Time
	failures int
	silences int
	backoff  pace.Backoff
}

// ride turns a failure that is expected to pass into a delay, until it has lasted too long.
func (o *outage) ride(err error) (time.Duration, error) {
	quietFor := quietPeriod(err)
	if quietFor == 0 {
		return 0, err
	}
	if o.failures == 0 {
		o.began, o.backoff = time.Now(), pace.Backoff{Min: 400 * time.Millisecond, Max: 4 * time.Second}
	}
	o.failures++
	if errors.Is(err, errSilent) {
		o.silences++
	}
	if time.Since(o.began) < quietFor {
		err = nil
	}
	return o.backoff.Next(), err
}

// extend doubles a patience for each silence, since the replies may only be late.
func (o *outage) extend(p patience) patience {
	p.least <<= min(o.silences, 4)
	return p
}

// quietPeriod returns how long failures like this one go unreported.
func quietPeriod(err error) time.Duration {
	reply, answered := errors.AsType[*smithyhttp.ResponseError](err)
	status := 0
	if answered {
		status = reply.HTTPStatusCode()
	}
	timedOut := status == http.StatusRequestTimeout || strings.HasPrefix(code(err), "RequestTimeout")
	switch code := code(err); {
	case refresher.Permanent(err):
		return 0
	case errors.Is(err, refresher.ErrThrottled), code == inUse, status == http.StatusTooManyRequests:
		return throttlePatience
	case status >= http.StatusInternalServerError, timedOut, code == "InternalFailureException", code == "":
		return faultPatience
	}
	return 0
}
