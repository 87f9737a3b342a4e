package connections

import (
	"io"
	"net/http"
)

// withPlainBody hides the WriteTo method of a request's body.
//
// The SDK closes the body once the reply's headers arrive, and its WriteTo then fails with io.EOF. On a
// busy host that can be before Go's transport has checked the body for extra bytes. The transport takes
// the failure for a broken write, and closes the connection in the middle of a good reply.
func withPlainBody(request *http.Request) *http.Request {
	if _, ok := request.Body.(io.WriterTo); !ok || request.Body == http.NoBody {
		return request
	}
	plain := *request
	plain.Body = struct{ io.ReadCloser }{request.Body}
	return &plain
}
