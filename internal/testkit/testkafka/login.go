package testkafka

import (
	"errors"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A Refusal is a time in which kfake lets nobody log in.
type Refusal struct {
	ended  atomic.Bool
	logins atomic.Int64
}

// RefuseLogins makes kfake refuse every login as a broker does, with one error code and the
// reason as text. It also closes each connection that fetches, so that readers have to log in again.
func (k Kafka) RefuseLogins(reason string) *Refusal {
	r := &Refusal{}
	k.Fake.ControlKey(kmsg.SASLAuthenticate.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		k.Fake.KeepControl()
		if r.ended.Load() {
			return nil, nil, false
		}
		r.logins.Add(1)
		reply := request.ResponseKind().(*kmsg.SASLAuthenticateResponse)
		reply.ErrorCode, reply.ErrorMessage = kerr.SaslAuthenticationFailed.Code, &reason
		return reply, nil, true
	})
	k.Fake.ControlKey(kmsg.Fetch.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		k.Fake.KeepControl()
		if r.ended.Load() {
			return nil, nil, false
		}
		return nil, errors.New("the session has ended"), true
	})
	return r
}

// Logins returns how many have been refused.
func (r *Refusal) Logins() int { return int(r.logins.Load()) }

// End lets clients log in again.
func (r *Refusal) End() { r.ended.Store(true) }
