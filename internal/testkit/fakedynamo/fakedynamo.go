// Package fakedynamo makes an emulator of DynamoDB as harsh as the service is
// documented to be. The emulator keeps the items and evaluates the expressions.
// A [Server] stands in front of it, and adds:
//
//   - the read and write capacity of a table and of a partition key, with failed conditions billed;
//   - eventual reads that are stale, and pages that are cut at 1 MB, short or empty;
//   - the limits on keys, items, expressions and transactions;
//   - transactions that conflict with other writes, and the reasons for cancelling one;
//   - new tables that are unknown at first, tables that exist in one region only, and credentials that expire.
//
// Calls that the library never makes, such as batches, are passed on as they are.
package fakedynamo

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"
)

const targetPrefix = "DynamoDB_20120810."

// A Server is an [http.Handler] that works on real and on fake time. All writes to its tables must pass through it.
type Server struct {
	backend http.Handler

	mu       sync.Mutex
	tables   map[string]*table
	expiries map[string]time.Time // by access key
}

// New returns a server in front of an emulator.
func New(backend http.Handler) *Server {
	return &Server{backend: backend, tables: map[string]*table{}, expiries: map[string]time.Time{}}
}

// Expire refuses the requests that are signed with an access key from a given time on.
func (s *Server) Expire(accessKey string, at time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.expiries[accessKey] = at
}

func (s *Server) expired(accessKey string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	at, expires := s.expiries[accessKey]
	return expires && !time.Now().Before(at)
}

// A call is one request from a client.
type call struct {
	request   *http.Request
	operation string
	region    string // that it was signed for
	body      object
	input     input
}

// An object is JSON whose members are passed on unread, except those that are replaced.
type object map[string]json.RawMessage

func encode[T any](value T) json.RawMessage {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err) // no type of this package can fail
	}
	return text
}

// A reply is the answer of the backend, or to a client.
type reply struct {
	status int
	body   object
}

func (r *reply) ok() bool { return r.status == http.StatusOK }

func fault(code, format string, args ...any) *reply {
	return &reply{http.StatusBadRequest, object{
		"__type":  encode("com.amazonaws.dynamodb.v20120810#" + code),
		"message": encode(fmt.Sprintf(format, args...)),
	}}
}

var credential = regexp.MustCompile(`Credential=([^/]+)/\d+/([^/]+)/`)

// ServeHTTP implements [http.Handler].
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	operation, isDynamoDB := strings.CutPrefix(r.Header.Get("X-Amz-Target"), targetPrefix)
	if !isDynamoDB {
		s.backend.ServeHTTP(w, r)
		return
	}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return // the client has gone
	}
	answer := s.answer(&call{request: r, operation: operation}, body)
	text := encode(answer.body)
	w.Header().Set("Content-Type", "application/x-amz-json-1.0")
	w.Header().Set("X-Amz-Crc32", strconv.FormatUint(uint64(crc32.ChecksumIEEE(text)), 10))
	w.WriteHeader(answer.status)
	_, _ = w.Write(text) // the client may have gone
}

func (s *Server) answer(c *call, body []byte) *reply {
	signed := credential.FindStringSubmatch(c.request.Header.Get("Authorization"))
	if signed == nil {
		return fault("MissingAuthenticationTokenException", "the request is not signed")
	}
	if s.expired(signed[1]) {
		return fault("ExpiredTokenException", "the security token has expired")
	}
	c.region = signed[2]
	if json.Unmarshal(body, &c.body) != nil || json.Unmarshal(body, &c.input) != nil {
		return fault("SerializationException", "the request is malformed")
	}
	if err := c.input.check(); err != nil {
		return fault("ValidationException", "%v", err)
	}
	switch c.operation {
	case "CreateTable":
		return s.createTable(c)
	case "DescribeTable":
		return s.describeTable(c)
	case "DeleteTable":
		return s.deleteTable(c)
	case "GetItem":
		return s.getItem(c)
	case "Query", "Scan":
		return s.list(c)
	case "PutItem", "UpdateItem", "DeleteItem":
		return s.write(c)
	case "TransactWriteItems":
		return s.transact(c)
	}
	return s.forward(c)
}

// forward passes a call on, with the table's name in place of an ARN, which some emulators do not take.
func (s *Server) forward(c *call) *reply {
	if c.input.TableName != "" {
		c.body["TableName"] = encode(c.input.table())
	}
	return send(s.backend, c.request, c.operation, c.body)
}

// send calls a handler with the credentials of an earlier request. The call goes on even if that one's client has gone.
func send(to http.Handler, earlier *http.Request, operation string, body object) *reply {
	ctx := context.WithoutCancel(earlier.Context())
	request, text := earlier.Clone(ctx), encode(body)
	request.Body, request.ContentLength = io.NopCloser(bytes.NewReader(text)), int64(len(text))
	request.Header.Set("X-Amz-Target", targetPrefix+operation)
	request.Header.Del("Accept-Encoding")
	recorder := httptest.NewRecorder()
	to.ServeHTTP(recorder, request)

	answer := &reply{status: recorder.Code}
	if json.Unmarshal(recorder.Body.Bytes(), &answer.body) != nil {
		answer = fault("InternalServerError", "the emulator answered %d: %s", recorder.Code, recorder.Body)
		answer.status = http.StatusInternalServerError
	}
	return answer
}

// member decodes one member of an object, and returns the zero value if there is none.
func member[T any](o object, name string) (value T) {
	_ = json.Unmarshal(o[name], &value) // the emulator has judged it, or written it
	return value
}
