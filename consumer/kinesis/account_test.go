package kinesis_test

import (
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awskinesis "github.com/aws/aws-sdk-go-v2/service/kinesis"

	"github.com/shardlease/shardlease/consumer/kinesis"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/fakekinesis"
	"github.com/shardlease/shardlease/refresher"
	"github.com/shardlease/shardlease/refresher/memory"
)

const otherAccount = "999999999999"

// moveTo replaces the rig's stream by one in another region or account. Clients stay as they were.
func (r *rig) moveTo(region, account string) {
	r.Stream = fakekinesis.NewAccount(region, account).NewStream(fakekinesis.Name, 1)
}

func TestARNsRegionIsUsedWhateverTheClients(t *testing.T) {
	bothWays(t, 1, func(r *rig) {
		r.moveTo("eu-west-1", fakekinesis.AccountID)
		r.expectRefusal(refresher.ErrInvalid, "does not exist in region us-east-1")
		r.source.Stream = r.ARN() + "x"
		r.expectRefusal(refresher.ErrInvalid, "does not exist in region eu-west-1")
		r.source.Stream = r.ARN()
		r.put("0", 2)
		r.start()
		r.expect(15*time.Second, numbers(1, 2))
	})
}

func TestAnotherAccountsStreamIsPolledByARN(t *testing.T) {
	polling(t, 1, func(r *rig) {
		r.moveTo(fakekinesis.Region, otherAccount)
		r.source.Stream = r.ARN()
		r.put("0", 2)
		r.start()
		r.expect(time.Second, numbers(1, 2))
	})
}

func TestConsumerARNIsNeitherRegisteredNorLookedUpByName(t *testing.T) {
	for _, streamByARN := range []bool{true, false} {
		polling(t, 1, func(r *rig) {
			r.moveTo("eu-west-1", otherAccount)
			r.source.FanOut = r.RegisterAs("theirs")
			if streamByARN {
				r.source.Stream = r.ARN()
				r.SetFault(failing("DescribeStreamConsumer", "AccessDeniedException"))
			}
			r.put("0", 2)
			r.start()
			r.expect(time.Second, numbers(1, 2))
			calls := []int{r.Calls("RegisterStreamConsumer"), r.Calls("DescribeStreamConsumer")}
			check.Equal(r, "registrations, and lookups by ARN", calls, []int{0, 1})
		})
	}
}

func TestUnusableFanOutConsumerIsRefusedAtStartUp(t *testing.T) {
	polling(t, 1, func(r *rig) {
		r.moveTo(fakekinesis.Region, otherAccount)
		r.source.Stream = r.ARN()
		for fanOut, words := range map[string]string{
			r.ARN() + "/consumer/c:1":         "does not exist",
			r.ARN() + "/consumer/c":           "a colon and a number",
			r.ARN() + "x/consumer/c:1":        "not one of stream",
			fakekinesis.ARN + "/consumer/c:1": "not one of stream",
		} {
			r.source.FanOut = fanOut
			r.expectRefusal(refresher.ErrInvalid, words)
		}
		r.source.FanOut = "c"
		r.expectRefusal(refresher.ErrDenied, "give the ARN of one that its owner has registered")
	})
}

func TestStreamWithoutRoomForAConsumerIsNotTakenForAThrottle(t *testing.T) {
	polling(t, 1, func(r *rig) {
		for i := range fakekinesis.MaxConsumers {
			r.RegisterAs(strconv.Itoa(i))
		}
		r.source.FanOut = "c"
		w := r.start()
		<-w.done
		check.Contains(r, w.stop().Error(), "has 20 consumers")
	})
}

// Describing 400 streams takes the account 20 s.
func TestFleetThatStartsTogetherWaitsOutTheAccountsLimits(t *testing.T) {
	const workers, streams = 40, 10
	polling(t, 1, func(r *rig) {
		r.source.FanOut = fakekinesis.Consumer
		for i := range streams - 1 {
			r.NewStream(strconv.Itoa(i), 1)
		}
		// Workers stop once they have opened their streams, as nothing after that is in question.
		r.store = closedStore{&memory.Store{}}
		logs, began := r.watchLog(), time.Now()
		var fleet []*worker
		for range workers {
			r.cfg.Sources = nil
			for i := range streams - 1 {
				r.cfg.Sources = append(r.cfg.Sources, kinesis.New(r.Client(), kinesis.Config{Stream: strconv.Itoa(i)}))
			}
			fleet = append(fleet, r.start())
		}
		time.Sleep(10 * time.Second)
		var problems string
		for _, w := range fleet {
			problems += fmt.Sprint(w.Health())
		}
		check.Contains(r, problems, "throttl")
		for _, w := range fleet {
			<-w.done
			check.Is(r, w.stop(), refresher.ErrTable)
			check.Equal(r, "problems", w.Health(), nil)
		}
		r.within("seconds until all had started", int64(time.Since(began).Seconds()), 19, 60)
		check.Equal(r, "it was logged", logs.FilterMessageSnippet("throttl").Len() > 0, true)
	})
}

func TestThrottledRegistrationIsWaitedOut(t *testing.T) {
	polling(t, 1, func(r *rig) {
		r.source.FanOut = fakekinesis.Consumer
		r.SetFault(failing("RegisterStreamConsumer", fakekinesis.LimitExceeded))
		r.put("0", 1)
		w := r.start()
		r.expect(3*time.Minute, nil)
		check.Contains(r, fmt.Sprint(w.Health()), "RegisterStreamConsumer")
		r.SetFault(nil)
		r.expect(30*time.Second, numbers(1, 1))
	})
}

type closedStore struct{ refresher.Store }

func (closedStore) Open(context.Context, ...refresher.Kind) (refresher.Traits, error) {
	return refresher.Traits{}, refresher.ErrTable
}

func TestExpiredCredentialsAreReportedUntilTheyAreReplaced(t *testing.T) {
	bothWays(t, 1, func(r *rig) {
		var key atomic.Pointer[string]
		key.Store(new("old"))
		r.withCredentials(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: *key.Load(), SecretAccessKey: "test"}, nil
		})
		w := r.start()
		time.Sleep(time.Second)
		r.ExpireKey("old")
		r.Mute()
		r.put("0", 1)
		r.expect(10*time.Second, nil)
		check.Contains(r, fmt.Sprint(w.Health()), "ExpiredToken")
		key.Store(new("new"))
		r.expect(15*time.Second, numbers(1, 1))
		check.Equal(r, "problems", w.Health(), nil)
	})
}

func TestCredentialsThatNeverComeAreReported(t *testing.T) {
	polling(t, 1, func(r *rig) {
		var stuck atomic.Bool
		r.withCredentials(func(ctx context.Context) (aws.Credentials, error) {
			if stuck.Load() {
				<-ctx.Done()
			}
			return aws.Credentials{AccessKeyID: "test", SecretAccessKey: "test"}, ctx.Err()
		})
		w := r.start()
		time.Sleep(time.Second)
		stuck.Store(true)
		time.Sleep(70 * time.Second)
		check.Contains(r, fmt.Sprint(w.Health()), "check the source of credentials")
	})
}

func (r *rig) withCredentials(provider aws.CredentialsProviderFunc) {
	r.client = awskinesis.New(r.Client().Options(), func(o *awskinesis.Options) { o.Credentials = provider })
}
