package layout_test

import (
	"cmp"
	"encoding/json"
	"errors"
	"testing"

	"github.com/aws/aws-sdk-go-v2/feature/dynamodb/attributevalue"

	"github.com/shardlease/shardlease/internal/layout"
	"github.com/shardlease/shardlease/internal/testkit/check"
	"github.com/shardlease/shardlease/refresher"
	"github.com/shardlease/shardlease/taker"
)

// Whatever is in a row, it is either reported as unreadable, or can be planned
// with, written back and read again as the same lease.
func FuzzDecode(f *testing.F) {
	for _, seed := range []string{
		`{}`,
		`{"leaseKey":{"S":"s/k"},"prefixLen":{"N":"2"},"leaseCounter":{"N":"7"},"leaseOwner":{"S":"w"},"checkpoint":{"S":"49"},"format":{"N":"1"},
		  "checkpointTime":{"S":"2027-01-02T03:04:05.006+01:00"},"parentShardId":{"SS":["b","a"]},"appFields":{"M":{"f":{"S":"v"}}},"load":{"N":"5"}}`,
		`{"leaseKey":{"S":"w"},"leaseCounter":{"N":"0"},"worker":{"M":{"state":{"S":"active"},"ms":{"N":"1000"},"held":{"N":"2"},"wt":{"N":"3"},
		  "max":{"N":"9"},"total":{"N":"4"},"wants":{"L":[{"M":{"key":{"S":"k"},"of":{"S":"h"}}}]},"trades":{"L":[{"M":{"to":{"S":"t"}}}]}}}}`,
		`{"leaseKey":{"S":"w"},"leaseCounter":{"N":"1"},"take":{"L":[{"NULL":true}]},"retired":{"BOOL":true},"writeId":{"B":"AA=="}}`,
		`{"leaseKey":{"S":"k"},"leaseCounter":{"N":"1"},"parentShardId":{"L":[{"S":"a"},{"S":"a"}]},"checkpointTime":{"N":"1e30"}}`,
		`{"format":{"N":"2"}}`,
	} {
		f.Add(seed)
	}
	at := layout.Native("table", refresher.Space{Kind: refresher.Leases})
	f.Fuzz(func(t *testing.T, text string) {
		item, err := attributevalue.UnmarshalMapJSON([]byte(text))
		if err != nil || !json.Valid([]byte(text)) {
			return
		}
		lease, err := layout.Decode(item)
		if errors.Is(err, refresher.ErrUnreadable) {
			return
		}
		check.OK(t, err)
		_ = lease.Prefix()
		w := cmp.Or(lease.Worker, &refresher.Worker{})
		for _, share := range taker.Shares([]taker.Worker{{Capacity: w.Capacity, Held: w.Held}, {}}, w.Total) {
			check.Equal(t, "a share is within the total", share >= 0 && share <= w.Total, true)
		}

		written, err := at.Encode(lease)
		check.OK(t, err)
		again, err := layout.Decode(written)
		check.OK(t, err)
		rewritten, err := at.Encode(again)
		check.OK(t, err)
		check.Equal(t, "item", rewritten, written)
	})
}
