package dynamo_test

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/shardlease/shardlease/dynamo"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/internal/testkit/testserver"
	"github.com/shardlease/shardlease/machineid"
)

func TestRenewedAtFollowsTheDatesOfEarlierReplies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const ahead = 3 * time.Minute
		script := testserver.Script(func(operation, request string) (int, string) {
			if operation == "DescribeTable" {
				return healthy(operation, request)
			}
			return http.StatusOK, "{}"
		})
		cfg := script.Config()
		cfg.HTTPClient = smithyhttp.ClientDoFunc(func(r *http.Request) (*http.Response, error) {
			reply, err := script.Do(r)
			reply.Header.Set("Date", time.Now().Add(ahead).UTC().Format(http.TimeFormat))
			return reply, err
		})
		store, began := dynamo.New(dynamodb.NewFromConfig(cfg), dynamo.Config{Table: "leases"}), time.Now()
		check.Equal(t, "before any reply", store.Now(), began)

		lease, err := machineid.Acquire(t.Context(), machineid.Config{Store: store, LeaseDuration: 30 * time.Second})
		check.OK(t, err)
		check.Equal(t, "the claim", lease.Info().RenewedAt.Sub(began), ahead+500*time.Millisecond)
		time.Sleep(11 * time.Second)
		check.Equal(t, "the renewal", lease.Info().RenewedAt.Sub(began), ahead+10500*time.Millisecond)
		check.OK(t, lease.Release(t.Context()))
	})
}
