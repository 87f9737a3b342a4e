package connections_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/shardlease/shardlease/internal/connections"
	"github.com/shardlease/shardlease/internal/testkit/check"
)

func TestAReplyThatOvertakesTheEndOfItsRequestIsNoWriteError(t *testing.T) {
	var body io.Reader
	pool := connections.New(smithyhttp.ClientDoFunc(func(r *http.Request) (*http.Response, error) {
		body = r.Body
		_, err := io.CopyN(io.Discard, body, r.ContentLength)
		return &http.Response{Body: http.NoBody}, err
	}))
	request, err := smithyhttp.NewStackRequest().(*smithyhttp.Request).SetStream(strings.NewReader("{}"))
	check.OK(t, err)
	request.ContentLength = 2
	_, _, err = smithyhttp.NewClientHandlerWithOptions(pool).Handle(t.Context(), request)
	check.OK(t, err)

	// This is how Go's transport makes sure that a body is no longer than it was said to be.
	_, err = io.Copy(io.Discard, body)
	check.OK(t, err)
}
