package kinesis

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"

	"github.com/shardlease/shardlease/internal/allowance"
	"github.com/shardlease/shardlease/internal/check"
	"github.com/shardlease/shardlease/internal/pace"
)

func TestUnreadSubscriptionBuffersLessThanGoWould(t *testing.T) {
	for _, narrow := range []bool{false, true} {
		sent := make(chan struct{})
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if _, err := w.Write(make([]byte, 2*streamWindow)); err == nil {
				close(sent)
			}
		}))
		server.EnableHTTP2 = true
		server.StartTLS()
		var client kinesis.HTTPClient = awshttp.NewBuildableClient().WithTransportOptions(func(transport *http.Transport) {
			transport.TLSClientConfig.RootCAs = server.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs
		})
		patience := time.Minute
		if narrow {
			client, patience = narrowClient(client), 200*time.Millisecond
		}
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL, nil)
		check.OK(t, err)
		reply, err := client.Do(request)
		check.OK(t, err)
		pace.Until(t.Context(), sent, patience)
		check.Equal(t, "over "+reply.Proto+" the server could send it all", pace.Closed(sent), !narrow)
		check.OK(t, reply.Body.Close())
		server.Close()
	}
}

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
