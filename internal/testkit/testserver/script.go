package testserver

import (
	"context"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
)

// A Script answers the real SDK client in memory, so it works on fake time. It
// is given the operation and its JSON, and returns a status and JSON. With
// status 0 the request hangs.
type Script func(operation, request string) (status int, reply string)

// Fault returns an AWS error, for a Script to reply with.
func Fault(code string) (int, string) {
	status := http.StatusBadRequest
	if strings.HasPrefix(code, "Internal") {
		status = http.StatusInternalServerError
	}
	return status, `{"__type":"` + code + `","message":"scripted"}`
}

// Config returns a configuration whose requests all go to the script.
func (s Script) Config() aws.Config {
	cfg := Config("http://127.0.0.1:1")
	cfg.HTTPClient = s
	return cfg
}

// Do implements [aws.HTTPClient].
func (s Script) Do(r *http.Request) (*http.Response, error) {
	request, err := io.ReadAll(r.Body)
	if err != nil {
		return nil, err
	}
	_, operation, _ := strings.Cut(r.Header.Get("X-Amz-Target"), ".")
	status, reply := s(operation, string(request))
	if status == 0 {
		<-r.Context().Done()
		return nil, context.Cause(r.Context())
	}
	return &http.Response{
		StatusCode: status, ContentLength: int64(len(reply)), Body: io.NopCloser(strings.NewReader(reply)),
		Header: http.Header{"Date": {time.Now().UTC().Format(http.TimeFormat)}},
	}, nil
}
