package kafka_test

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/testkafka"
	"github.com/shardlease/shardlease/refresher"
)

// These are as MSK words them.
const (
	tooManyConnects = "[c4c1210b-9221-40ac-9fde-03daf7b747dc]: Too many connects"
	sessionTooShort = "[fe6e184c-87f2-4837-b41a-7a044a16ae5e]: Session too short"
	accessDenied    = "[cc8333d3-37a9-4bb8-9d5a-1b1127502cad]: Access denied"
	otherPrincipal  = "Cannot change principals during re-authentication from IAM.a: IAM.b"
)

func withLogin(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		k := testkafka.Virtual(t, kfake.EnableSASL(), kfake.Superuser("PLAIN", testkafka.User, testkafka.Password))
		login := plain.Auth{User: testkafka.User, Pass: testkafka.Password}.AsMechanism()
		test(newRig(t, k.With(kgo.SASL(login))))
	})
}

func TestPassingRefusalOfALoginIsWaitedOutAtStartUp(t *testing.T) {
	for _, reason := range []string{tooManyConnects, sessionTooShort, otherPrincipal} {
		withLogin(t, func(r *rig) {
			r.put(0, "a")
			refusal := r.RefuseLogins(reason)
			_, err := r.source().Describe(r.Context())
			check.Is(r, err, refresher.ErrThrottled, reason)
			check.Equal(r, "it is a denial", errors.Is(err, refresher.ErrDenied), false)

			w := r.start()
			time.Sleep(5 * time.Minute)
			check.Contains(r, w.Problems(), reason)
			refusal.End()
			r.Expect("0", "a")
		})
	}
}

func TestDeniedLoginEndsStartUpAtOnce(t *testing.T) {
	withLogin(t, func(r *rig) {
		refusal := r.RefuseLogins(accessDenied)
		check.Is(r, r.start().Wait(), refresher.ErrDenied, accessDenied)
		check.Equal(r, "logins", refusal.Logins(), 1)
	})
}

// Fetches have connections of their own, so the first can be refused after the topic was described.
func TestRefusedLoginDoesNotPassForPermissionToRead(t *testing.T) {
	withLogin(t, func(r *rig) {
		source := r.source()
		_, err := source.Describe(r.Context())
		check.OK(r, err)
		r.RefuseLogins(tooManyConnects)
		check.Is(r, source.Open(r.Context()), refresher.ErrThrottled, tooManyConnects)
	})
}

func TestRunningWorkerOutlastsRefusedLoginsAndAddsFewOfItsOwn(t *testing.T) {
	for _, reason := range []string{tooManyConnects, sessionTooShort, accessDenied} {
		withLogin(t, func(r *rig) {
			r.topic = r.NewTopic(r, 30)
			w := r.start()
			r.put(0, "a")
			r.Expect("0", "a")
			r.AwaitHeld(30, 1)

			refusal := r.RefuseLogins(reason)
			time.Sleep(30 * time.Second)
			check.Contains(r, w.Problems(), reason)
			check.Equal(r, "it blames the password", strings.Contains(w.Problems(), "password"), reason == accessDenied)
			if logins := refusal.Logins(); logins > 3*30 {
				r.Errorf("%d logins to 3 brokers in 30 s of %q", logins, reason)
			}

			refusal.End()
			r.put(0, "b")
			r.Expect("0", "a b")
			r.Await("health", func() bool { return w.Problems() == "" })
		})
	}
}
