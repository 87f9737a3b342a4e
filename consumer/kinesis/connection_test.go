package kinesis

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"

	"github.com/shardlease/shardlease/internal/allowance"
	"github.com/shardlease/shardlease/internal/testkit/check"
)

// chunked hides the length of replies.
type chunked struct{ kinesis.HTTPClient }

func (c chunked) Do(r *http.Request) (*http.Response, error) {
	reply, err := c.HTTPClient.Do(r)
	if err == nil {
		reply.ContentLength = -1
	}
	return reply, err
}

// A smallRoom has 1,000 bytes.
type smallRoom struct{ anyRoom }

func (smallRoom) Reserve(_ context.Context, bytes int64) error {
	if bytes > 1000 {
		return context.DeadlineExceeded
	}
	return nil
}

func TestReplyOfUnknownLengthIsReadOnlyWithinItsRoom(t *testing.T) {
	for _, test := range []struct {
		size    int
		allowed allowance.Allowance
		fits    bool
	}{{3, allowance.Allowance{Room: smallRoom{}}, true}, {3000, allowance.Allowance{Room: smallRoom{}}, false}, {3000, allowance.Allowance{Room: anyRoom{}}, true}} {
		check.OK(t, test.allowed.Reserve(t.Context(), 1000))
		decoder := recordsDecoder{allowed: &test.allowed}
		client := replying(`{"Records":[{"Data":"` + strings.Repeat("AAAA", test.size/3) + `"}]}`)
		_, err := client.GetRecords(t.Context(), &kinesis.GetRecordsInput{ShardIterator: aws.String("i")}, once, decoder.install,
			func(o *kinesis.Options) { o.HTTPClient = chunked{o.HTTPClient} })
		if _, tooLarge := errors.AsType[*allowance.TooLargeError](err); !test.fits {
			check.Equal(t, "it is too large", tooLarge, true)
			continue
		}
		check.OK(t, err)
		check.Equal(t, "bytes", len(decoder.records[0].Data), test.size)
	}
}
